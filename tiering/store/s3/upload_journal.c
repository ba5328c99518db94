/* A bucket does not say who began an upload, and bills for its parts until it is aborted. So each of ours is
 * recorded in state_path before its first part, as four lines: format, bucket, key and upload id. */
#include "upload_journal.h"

#include "base/text.h"
#include "sigv4.h"

#include <stdio.h>
#include <string.h>

#define RECORD_PREFIX "s3-upload-"
#define RECORD_FORMAT "1"

static char *journal_new_path(const struct s3 *s3, const char *owner)
{
	g_autofree char *unique = g_uuid_string_random();
	return g_strdup_printf("%s/" RECORD_PREFIX "%s-%s", s3->state_path, owner, unique);
}

int s3_upload_journal_add(struct s3 *s3, const GString *key, const char *upload_id, char **ret_path,
			  struct error *err)
{
	g_autofree char *encoded_key = sigv4_encode(key->str, key->len, true);
	g_autofree char *encoded_id = sigv4_encode(upload_id, strlen(upload_id), false);
	g_autofree char *text =
		g_strjoin("\n", RECORD_FORMAT, s3->client.settings.bucket, encoded_key, encoded_id, "", NULL);
	g_autofree char *path = journal_new_path(s3, s3->opening);
	g_autoptr(GError) error = NULL;
	g_mkdir_with_parents(s3->state_path, 0700);
	if (!g_file_set_contents_full(path, text, -1,
				      G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
				      &error))
		return error_set(err, -EIO, "cannot record an upload: %s", error->message);
	*ret_path = g_steal_pointer(&path);
	return 0;
}

static int journal_abort(struct s3 *s3, const GString *key, const char *encoded_id, struct error *err)
{
	g_autofree char *query = g_strconcat("uploadId=", encoded_id, NULL);
	AUTO_CALL struct s3_call call = {.method = "DELETE", .key = key, .query = query, .brief = true};
	int r = s3_call_run(&s3->client, &call, err);
	return r == -ENOENT ? 0 : r;
}

void s3_upload_journal_abandon(struct s3 *s3, const GString *key, const char *upload_id, const char *path)
{
	g_autofree char *encoded_id = sigv4_encode(upload_id, strlen(upload_id), false);
	int r = journal_abort(s3, key, encoded_id, NULL);
	g_autofree char *abandoned = journal_new_path(s3, "abandoned");
	if (path && r == 0)
		unlink(path);
	else if (path && rename(path, abandoned) == 0)
		s3->uploads_to_tidy = true;
}

static int journal_settle(struct s3 *s3, const char *path, struct error *err)
{
	g_autofree char *text = NULL;
	int r = text_read_file(path, &text, err);
	if (r < 0 && r != -EINVAL && r != -EFBIG)
		return r == -ENOENT ? 0 : r;
	g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", 5);
	if (lines[0] && strcmp(lines[0], RECORD_FORMAT) != 0)
		return error_set(err, -EPROTONOSUPPORT, "a newer tierfs wrote %s; upgrade this one", path);

	/* A torn record is of an upload that has no parts yet. */
	g_autoptr(GBytes) bytes =
		g_strv_length(lines) == 5 ? g_uri_unescape_bytes(lines[2], -1, NULL, NULL) : NULL;
	if (bytes && g_bytes_get_size(bytes) && *lines[3]) {
		if (strcmp(lines[1], s3->client.settings.bucket) != 0)
			return 0;
		g_autoptr(GString) key =
			g_string_new_len(g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes));
		TRY(journal_abort(s3, key, lines[3], err));
	}
	unlink(path);
	return 0;
}

int s3_tidy(struct store *store, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(DIR) directory = opendir(s3->state_path);
	if (!directory)
		return errno == ENOENT ? 0 : error_sys(err, -errno, "cannot read %s", s3->state_path);

	int failure = 0;
	for (struct dirent *entry; failure != -EHOSTUNREACH && (entry = readdir(directory));) {
		if (!g_str_has_prefix(entry->d_name, RECORD_PREFIX) || strstr(entry->d_name, s3->opening))
			continue;
		g_autofree char *path = g_build_filename(s3->state_path, entry->d_name, NULL);
		struct error cause;
		int r = journal_settle(s3, path, &cause);
		if (r < 0)
			failure = error_set(err, r, "%s", cause.text);
	}
	if (failure == -EHOSTUNREACH)
		s3->uploads_to_tidy = true;
	return failure;
}

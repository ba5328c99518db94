#include "links.h"

#include "object.h"

#include <string.h>
#include <sys/stat.h>

#define SEEN_NAME "s3-has-rclone-links"

bool s3_link_is_likely(const GString *name, uint64_t size_bytes)
{
	size_t suffix_bytes = strlen(S3_LINK_SUFFIX);
	return size_bytes && size_bytes < PATH_MAX && name->len > suffix_bytes &&
	       g_str_has_suffix(name->str, S3_LINK_SUFFIX) &&
	       name->str[name->len - suffix_bytes - 1] != '/' &&
	       !g_str_has_suffix(name->str, S3_LINK_SUFFIX S3_LINK_SUFFIX);
}

int s3_link_read(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		 struct error *err)
{
	char body[PATH_MAX] = "";
	TRY(s3_read_small(s3, key, body, sizeof(body) - 1, ret, ret_details, err));
	/* A file that was given such a name in a mount stays a file. */
	if (*ret_details->write_id || !s3_link_is_likely(key, ret->size_bytes) ||
	    strlen(body) != ret->size_bytes ||
	    strlen(ret->version) + strlen(S3_LINK_SUFFIX) >= VERSION_BYTES) {
		ret->attributes.mode = S_IFREG | (ret->attributes.mode & ALLPERMS);
		return 0;
	}
	ret->attributes.mode = S_IFLNK | ACCESSPERMS;
	g_strlcat(ret->version, S3_LINK_SUFFIX, VERSION_BYTES);
	g_strlcpy(ret_details->target, body, sizeof(ret_details->target));
	return 0;
}

int s3_link_stat(struct s3 *s3, const GString *key, struct object *ret, struct store_details *ret_details,
		 struct error *err)
{
	g_autoptr(GString) whole =
		g_string_append(g_string_new_len(key->str, (gssize)key->len), S3_LINK_SUFFIX);
	if (!s3->links_seen || whole->len > S3_KEY_BYTES_MAX)
		return -ENOENT;
	TRY(s3_link_read(s3, whole, ret, ret_details, err));
	return S_ISLNK(ret->attributes.mode) ? 0
					     : s3_fail(&s3->client, key, err, -ENOENT, "it does not exist");
}

bool s3_link_locate(GString *key, struct object *seen)
{
	if (!g_str_has_suffix(seen->version, S3_LINK_SUFFIX))
		return false;
	seen->version[strlen(seen->version) - strlen(S3_LINK_SUFFIX)] = '\0';
	g_string_append(key, S3_LINK_SUFFIX);
	return true;
}

void s3_links_open(struct s3 *s3)
{
	g_autofree char *path = g_build_filename(s3->state_path, SEEN_NAME, NULL);
	s3->links_seen = g_file_test(path, G_FILE_TEST_EXISTS);
}

/* If the note is lost, the next listing that has one makes it again. */
void s3_links_note_seen(struct s3 *s3)
{
	if (atomic_exchange(&s3->links_seen, true))
		return;
	g_autofree char *path = g_build_filename(s3->state_path, SEEN_NAME, NULL);
	g_mkdir_with_parents(s3->state_path, 0700);
	g_file_set_contents(path, "", 0, NULL);
}

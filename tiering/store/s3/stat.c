#include "stat.h"

#include "keys.h"
#include "links.h"
#include "markers.h"
#include "object.h"
#include "suspects.h"

#include <string.h>
#include <sys/stat.h>

/* -ENOENT if the object is shown as a link, under the name without the suffix. */
static int stat_refuse_link(struct s3 *s3, const GString *key, struct error *err)
{
	g_autoptr(GString) name = g_string_new_len(key->str, (gssize)(key->len - strlen(S3_LINK_SUFFIX)));
	struct object object;
	struct store_details details;
	TRY(s3_link_read(s3, key, &object, &details, err));
	if (!S_ISLNK(object.attributes.mode))
		return 0;
	int r = s3_head(s3, name, &object, NULL, NULL, err);
	return r == -ENOENT ? s3_markers_stat(s3, g_string_append_c(name, '/'), &object, NULL, err) : r;
}

int s3_stat(struct store *store, const char *key, struct object *ret, struct store_details *ret_details,
	    struct error *err)
{
	struct s3 *s3 = s3_of(store);
	struct store_details unwanted;
	struct store_details *details = ret_details ? ret_details : &unwanted;
	details->write_id[0] = details->target[0] = details->lineage[0][0] = '\0';
	g_autoptr(GString) whole = NULL;
	TRY(s3_resolve(s3, key, &whole, err));
	if (key_is_directory(key))
		return s3_markers_stat(s3, whole, ret, details, err);

	int r = s3_head(s3, whole, ret, details, NULL, err);
	if (r < 0)
		return r == -ENOENT ? s3_link_stat(s3, whole, ret, details, err) : r;
	if (S_ISDIR(ret->attributes.mode)) {
		s3_suspects_note_directory(s3, whole);
		return s3_fail(&s3->client, whole, err, -ENOENT, "it is not a file");
	}
	if (s3_link_is_likely(whole, ret->size_bytes))
		TRY(stat_refuse_link(s3, whole, err));
	return S_ISLNK(ret->attributes.mode) ? s3_read_symlink(s3, whole, ret, details, err) : 0;
}

#include "suspects.h"

#include "links.h"
#include "object.h"

#include <string.h>
#include <sys/stat.h>

#define VERDICTS_MAX 8192

struct verdict {
	char listed_version[VERSION_BYTES];
	struct object object;
	char target[];
};

void s3_suspects_open(struct s3 *s3)
{
	s3->verdicts =
		g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, g_free);
}

static void suspects_remember(struct s3 *s3, const GString *key, const char *listed_version,
			      const struct object *object, const char *target)
{
	struct verdict *verdict = g_malloc(sizeof(*verdict) + strlen(target) + 1);
	g_strlcpy(verdict->listed_version, listed_version, VERSION_BYTES);
	verdict->object = *object;
	g_strlcpy(verdict->target, target, strlen(target) + 1);
	LOCKED(&s3->lock);
	if (g_hash_table_size(s3->verdicts) >= VERDICTS_MAX)
		g_hash_table_remove_all(s3->verdicts);
	g_hash_table_insert(s3->verdicts, g_bytes_new(key->str, key->len), verdict);
}

/* Needs the lock. */
static const struct verdict *suspects_find(struct s3 *s3, const GString *key)
{
	g_autoptr(GBytes) bytes = g_bytes_new_static(key->str, key->len);
	return g_hash_table_lookup(s3->verdicts, bytes);
}

static bool suspects_recall(struct s3 *s3, const GString *key, const struct s3_item *item, struct object *ret,
			    struct store_details *ret_details)
{
	LOCKED(&s3->lock);
	const struct verdict *verdict = suspects_find(s3, key);
	if (!verdict || !g_str_equal(verdict->listed_version, item->version) ||
	    verdict->object.as_of_ns < item->mtime_ns)
		return false;
	*ret = verdict->object;
	g_strlcpy(ret_details->target, verdict->target, sizeof(ret_details->target));
	return true;
}

static int suspects_ask(struct s3 *s3, const GString *key, const struct s3_item *item, struct object *ret,
			struct store_details *ret_details, struct error *err)
{
	if (s3_link_is_likely(item->part, item->size_bytes))
		return s3_link_read(s3, key, ret, ret_details, err);
	if (item->size_bytes)
		return s3_read_symlink(s3, key, ret, ret_details, err);
	TRY(s3_head(s3, key, ret, ret_details, NULL, err));
	return S_ISLNK(ret->attributes.mode) ? s3_read_symlink(s3, key, ret, ret_details, err) : 0;
}

int s3_suspects_examine(struct s3 *s3, const GString *key, const struct s3_item *item, struct object *ret,
			char **ret_target, struct error *err)
{
	struct object object;
	struct store_details details;
	if (!suspects_recall(s3, key, item, &object, &details)) {
		int r = suspects_ask(s3, key, item, &object, &details, err);
		/* It stays a file, and whoever reads it hears why that fails. */
		if (r < 0)
			return r == -ENOENT || r == -ENODATA || r == -EACCES || r == -EIO ? 0 : r;
		suspects_remember(s3, key, item->version, &object, details.target);
	}
	*ret = object;
	if (S_ISLNK(object.attributes.mode))
		*ret_target = g_strdup(details.target);
	return 0;
}

void s3_suspects_note_directory(struct s3 *s3, const GString *key)
{
	suspects_remember(s3, key, "", &(struct object){0}, "");
}

bool s3_suspects_include(struct s3 *s3, const GString *key)
{
	LOCKED(&s3->lock);
	return suspects_find(s3, key);
}

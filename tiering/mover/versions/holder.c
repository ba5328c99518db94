/* A stand-in's `text` is its origin: the cold version, a newline and the key. */
#include "mover/versions/holder.h"

#include "mover/health.h"
#include "mover/namespace/names.h"
#include "mover/versions/kept.h"

#define TIDY_PAGE 256

static int holder_find_live(struct index *index, const char *key, const struct manifest_entry *entry,
			    struct content *ret)
{
	struct seen seen;
	TRY(index_get_seen(index, key, &seen));
	if (!S_ISREG(seen.object.attributes.mode) || !g_str_equal(seen.object.version, entry->source))
		return -ENOENT;
	TRY(index_get_content(index, seen.id, ret));
	return !ret->open && ret->generation == seen.generation && content_flushed(ret) ? 0 : -ENOENT;
}

static int holder_find_stand_in(struct index *index, const struct kept_key *kept, struct content *ret)
{
	struct entry entry;
	TRY(index_get_entry(index, STAND_INS_PARENT, kept_name(kept), &entry));
	return index_get_content(index, entry.ino, ret);
}

static int holder_make(struct tiers *tiers, const char *key, const struct manifest_entry *entry,
		       struct content *ret, struct error *err)
{
	struct index *index = tiers->index;
	struct kept_key kept = kept_key(key, entry->source);
	TRANSACTION(index);
	if (holder_find_stand_in(index, &kept, ret) == 0)
		return 0;
	struct inode inode, parent;
	names_init_inode(&parent, STAND_INS_PARENT, &entry->attributes);
	names_init_inode(&inode, index_new_id(index), &entry->attributes);
	g_snprintf(inode.text, sizeof(inode.text), "%s\n%s", entry->source, key);

	memset(ret, 0, offsetof(struct content, cold_key));
	inode.content = ret->id = ret->ino = inode.ino;
	ret->size_bytes = entry->size_bytes;
	ret->generation = ret->cold_generation = 1;
	g_strlcpy(ret->cold_key, key, sizeof(ret->cold_key));
	if (!g_str_has_prefix(entry->source, KEPT_IMPORTED))
		g_strlcpy(ret->cold_version, entry->source, sizeof(ret->cold_version));
	index_add_content(index, ret);
	names_add(index, &parent, kept_name(&kept), names_cookie_found(inode.ino), &inode);
	index_add_inode(index, &inode);
	return index_commit(index, err);
}

int holder_find(struct tiers *tiers, const struct version *version, const struct manifest_entry *entry,
		enum holder_choice choice, struct content *ret, struct error *err)
{
	g_autofree char *key = g_strconcat(version->title.dataset, "/", entry->path, NULL);
	struct kept_key kept = kept_key(key, entry->source);
	struct content stand_in;
	int live = choice == HOLDER_STAND_IN ? -ENOENT : holder_find_live(tiers->index, key, entry, ret);
	if (live == 0 && ret->copy.form != COPY_NONE)
		return 0;
	int r = holder_find_stand_in(tiers->index, &kept, &stand_in);
	if (r == 0 && (live < 0 || stand_in.copy.form != COPY_NONE))
		*ret = stand_in;
	if (r == 0 || live == 0)
		return 0;
	return choice == HOLDER_EXISTING ? r : holder_make(tiers, key, entry, ret, err);
}

static bool holder_read_origin(const struct inode *inode, char **ret_key, char **ret_cold_version)
{
	const char *newline = inode->parent == STAND_INS_PARENT ? strchr(inode->text, '\n') : NULL;
	if (newline) {
		*ret_cold_version = g_strndup(inode->text, (size_t)(newline - inode->text));
		*ret_key = g_strdup(newline + 1);
	}
	return newline;
}

bool holder_origin(struct tiers *tiers, const struct content *content, char **ret_key,
		   char **ret_cold_version)
{
	struct inode inode;
	if (index_get_inode(tiers->index, content->ino, &inode) < 0 || !content_flushed(content))
		return false;
	if (!holder_read_origin(&inode, ret_key, ret_cold_version)) {
		*ret_key = g_strdup(content->cold_key);
		*ret_cold_version = g_strdup(content->cold_version);
	}
	return true;
}

int holder_relocate(struct tiers *tiers, const struct content *content, struct error *err)
{
	struct inode inode;
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (index_get_inode(tiers->index, content->ino, &inode) < 0 ||
	    !holder_read_origin(&inode, &key, &cold_version))
		return 0;
	struct kept_key kept = kept_key(key, cold_version);
	struct object object;
	int r;
	int64_t since_ns = clock_steady_ns();
	do
		r = kept_stat(tiers, &kept, content->size_bytes, &object, err);
	while (health_retry_cold(tiers, &r, since_ns, err));
	if (r == -ENOENT)
		return error_set(err, -EIO,
				 "a version's bytes for %s are gone: something other than tierfs changed or "
				 "removed them; "
				 "'tierfs dataset verify' lists such files",
				 key);
	TRY(r);

	TRANSACTION(tiers->index);
	struct content now;
	if (index_get_content(tiers->index, content->id, &now) == 0) {
		g_strlcpy(now.cold_key, kept.text, sizeof(now.cold_key));
		g_strlcpy(now.cold_version, object.version, sizeof(now.cold_version));
		index_put_content(tiers->index, &now);
	}
	TRY(index_commit(tiers->index, err));
	return 1;
}

static int holder_tidy(struct tiers *tiers, const struct entry *entry, struct error *err)
{
	struct inode inode, parent;
	g_autofree char *key = NULL;
	g_autofree char *cold_version = NULL;
	if (index_get_inode(tiers->index, entry->ino, &inode) < 0 ||
	    !holder_read_origin(&inode, &key, &cold_version))
		return 0;
	int needed = kept_is_needed(tiers, key, cold_version, err);
	if (needed)
		return MIN(needed, 0);
	{
		TRANSACTION(tiers->index);
		names_init_inode(&parent, STAND_INS_PARENT, &inode.attributes);
		names_remove(tiers->index, &parent, entry, &inode);
		index_put_inode(tiers->index, &inode);
		TRY(index_commit(tiers->index, err));
	}
	orphans_add(tiers, inode.ino);
	orphans_reap(tiers, inode.ino);
	return 0;
}

static int holders_tidy_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	LOCKED(&tiers->catalog->tidying);
	do {
		TRY(names_next_page(tiers->index, STAND_INS_PARENT, page, TIDY_PAGE));
		for (unsigned i = 0; i < page->len && !tiers->stopping; i++)
			TRY(holder_tidy(tiers, &g_array_index(page, struct entry, i), err));
	} while (page->len && !tiers->stopping);
	return 0;
}

void holders_tidy_soon(struct tiers *tiers)
{
	/* One that is under way may have passed those that have just been freed. */
	job_start(tiers, &(struct job){.run = holders_tidy_job,
				       .id = (uint64_t)clock_steady_ns(),
				       .pool = tiers->move_pool,
				       .priority = PRIORITY_BACKGROUND});
}

#include "duplicate.h"

#include "engine/state/content.h"
#include "engine/state/names.h"
#include "index/contents.h"
#include "index/pending.h"
#include "restamp.h"

static int duplicate_has_bytes(struct engine *engine, const char *key, const struct object *found,
			       const struct content *content, struct error *err)
{
	if (found->size_bytes != content->size_bytes)
		return 0;
	if (!found->size_bytes)
		return 1;
	struct checksum sum = content->sum;
	if (!content->summed || content->copy.form == COPY_PARTIAL) {
		/* A file that was only renamed here may never have been read. */
		struct object source = {.size_bytes = content->size_bytes};
		g_strlcpy(source.version, content->cold_version, sizeof(source.version));
		int r = content_flushed(content)
				? restamp_checksum(engine, content->cold_key, &source, &sum, err)
				: -ESTALE;
		if (r < 0)
			return r == -ESTALE ? 0 : r;
	}
	return restamp_has_checksum(engine, key, found, &sum, err);
}

int duplicate_find(struct engine *engine, const char *key, const struct store_entry *found,
		   struct cold_record *ret, struct error *err)
{
	struct queued queued;
	struct inode inode;
	struct content content;
	struct cold_record seen;
	if (index_get_queued(engine->index, key, &queued) < 0 ||
	    names_resolve(engine->index, key, &inode) < 0 || S_ISDIR(inode.attributes.mode) ||
	    (inode.attributes.mode ^ found->object.attributes.mode) & S_IFMT)
		return 0;
	bool was_seen = index_get_cold_record(engine->index, key, &seen) == 0;
	if (was_seen &&
	    store_compare(engine->store, seen.object.version, found->object.version) == LIKENESS_SAME)
		return 0;
	*ret = (struct cold_record){found->object, inode.ino};
	if (!inode.content)
		return !(was_seen && seen.id == inode.ino) && g_str_equal(inode.text, found->target);

	/* With no new bytes of ours, theirs simply take the name. */
	if (index_get_content(engine->index, inode.content, &content) < 0 ||
	    (was_seen && seen.id == content.id && seen.generation == content.generation))
		return 0;
	ret->id = content.id;
	ret->generation = content.open ? GENERATION_SNAPSHOT : content.generation;
	int r = duplicate_has_bytes(engine, key, &found->object, &content, err);
	return r == -EACCES || r == -ENODATA ? 0 : r; /* What cannot be read is kept. */
}

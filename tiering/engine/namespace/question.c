#include "question.h"

#include "base/clock.h"
#include "base/key.h"
#include "certainty.h"
#include "engine/core/health.h"
#include "engine/state/names.h"
#include "external.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

#include <assert.h>

/* The key that has the inode's stored attributes, or NULL. A rename here has not changed it yet. */
static char *question_key(struct index *index, const struct inode *inode, struct content *ret_content)
{
	char *key = NULL;
	if (inode->content)
		return index_get_content(index, inode->content, ret_content) == 0 && ret_content->cold_key[0]
			       ? g_strdup(ret_content->cold_key)
			       : NULL;
	if (inode->unlisted)
		return g_strdup(inode->text);
	return names_type_is_stored(inode->attributes.mode) && names_key(index, inode, &key) == 0 ? key
												  : NULL;
}

/* A version's hidden file has its object's attributes, and counts as defaulted if it is not to have them. */
static bool question_is_hidden(const struct inode *inode)
{
	return inode->content && inode->text[0];
}

static int question_mark_known(struct engine *engine, uint64_t ino, const struct attributes *attributes,
			       struct error *err)
{
	TRANSACTION(engine->index);
	struct inode inode;
	if (index_get_inode(engine->index, ino, &inode) == 0) {
		inode.certainty = ATTRIBUTES_KNOWN;
		if (attributes)
			inode.attributes = *attributes;
		else if (question_is_hidden(&inode))
			inode.attributes.defaulted = true;
		index_put_inode(engine->index, &inode);
	}
	return index_commit(engine->index, err);
}

int question_begin(struct engine *engine, uint64_t ino, struct question *ret, struct error *err)
{
	struct inode inode;
	struct content content;
	struct cold_record seen;
	int r = engine->store->remote ? index_get_inode(engine->index, ino, &inode) : -ENOENT;
	if (r < 0 || certainty_is_full(engine, &inode))
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	ret->ino = ino;
	ret->key = question_key(engine->index, &inode, &content);
	r = ret->key ? index_get_cold_record(engine->index, ret->key, &seen) : -ENOENT;
	if (r == -EIO)
		return error_sys(err, r, "cannot read the index");
	ret->recorded = r == 0 && (seen.id == (inode.content ?: ino) || !seen.id);
	if (ret->recorded) {
		ret->seen = seen.object;
		ret->listed_ns = inode.content ? certainty_as_of_ns(&seen.object) : 0;
		return 1;
	}
	if (question_is_hidden(&inode) && ret->key) {
		/* A version that has only a guess has the listing's time too. */
		ret->listed_ns = g_str_has_prefix(ret->key, STORE_PRIVATE) ? 0 : inode.attributes.mtime_ns;
		ret->seen = (struct object){inode.attributes};
		g_strlcpy(ret->seen.version, content.cold_version, sizeof(ret->seen.version));
		return 1;
	}
	/* A directory that was renamed here is asked when its old key is listed. */
	return S_ISDIR(inode.attributes.mode) ? 0 : question_mark_known(engine, ino, NULL, err);
}

void question_end(struct question *question)
{
	g_free(question->key);
}

static int question_record(struct engine *engine, const struct question *question, struct store_entry *found,
			   bool by_others, GArray *orphans, struct error *err)
{
	TRANSACTION(engine->index);
	struct object *object = &found->object;
	struct cold_record seen;
	struct inode inode;
	struct content content;
	if (index_get_cold_record(engine->index, question->key, &seen) < 0 ||
	    seen.object.as_of_ns != question->seen.as_of_ns ||
	    !g_str_equal(seen.object.version, question->seen.version) ||
	    !attributes_equal(&seen.object.attributes, &question->seen.attributes) ||
	    certainty_find_inode(engine, question->key, &seen, &inode) < 0)
		return index_commit(engine->index, err);

	/* Where listings have fractions of a second, a later change is sure to show in them. */
	if (question->listed_ns % NS_PER_S)
		object->as_of_ns = MAX(object->as_of_ns, question->listed_ns);
	if (!inode.content || !S_ISLNK(object->attributes.mode)) {
		certainty_compare(engine, question->key, &seen, object);
	} else if (inode.names == 1 && index_get_content(engine->index, inode.content, &content) == 0 &&
		   content_flushed(&content)) {
		certainty_reveal_link(engine, question->key, &inode, found, orphans);
	} else { /* It was used as a file while the store was away, and stays one. */
		object->attributes = seen.object.attributes;
		certainty_compare(engine, question->key, &seen, object);
	}
	if (!object->attributes.defaulted && engine->store->remote)
		certainty_note_described(engine, S_ISDIR(inode.attributes.mode) ? inode.ino : inode.parent,
					 by_others);
	return index_commit(engine->index, err);
}

static int question_take(struct engine *engine, const struct question *question, struct store_entry *found,
			 bool by_others, struct error *err)
{
	if (!question->recorded) {
		struct attributes original = certainty_of_original(question->key, &found->object);
		return question_mark_known(engine, question->ino, S_ISREG(original.mode) ? &original : NULL,
					   err);
	}
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	TRY(question_record(engine, question, found, by_others, orphans, err));
	external_reap(engine, orphans);
	return 0;
}

int question_answer(struct engine *engine, const struct question *question, const struct object *found,
		    struct error *err)
{
	/* Only a stat gives a symlink's target. */
	return S_ISREG(found->attributes.mode)
		       ? question_take(engine, question, &(struct store_entry){.object = *found}, false, err)
		       : question_ask(engine, question, err);
}

int question_ask(struct engine *engine, const struct question *question, struct error *err)
{
	assert(question->key);
	struct store_details details;
	struct store_entry found = {.target = details.target};
	int r = health_note_cold(
		engine, engine->store->ops->stat(engine->store, question->key, &found.object, &details, err),
		err);
	if (r < 0 && r != -ENOENT)
		return r;
	bool is_directory = key_is_directory(question->key);
	if (r == 0 && (is_directory || g_str_equal(found.object.version, question->seen.version)))
		return question_take(engine, question, &found, !details.write_id[0], err);
	return error_set(err, -ESTALE, "%s was changed from outside", question->key);
}

int question_settle(struct engine *engine, uint64_t ino, struct error *err)
{
	AUTO_QUESTION struct question question = {0};
	int r = question_begin(engine, ino, &question, err);
	return r > 0 ? question_ask(engine, &question, err) : r;
}

int question_marker(struct engine *engine, const char *key, const struct object *marker, struct error *err)
{
	struct cold_record seen;
	struct inode inode;
	if (index_get_cold_record(engine->index, key, &seen) < 0 ||
	    certainty_find_inode(engine, key, &seen, &inode) < 0)
		return 0;
	AUTO_QUESTION struct question question = {
		inode.ino, g_strdup(key), seen.object,
		marker->guessed && marker->version[0] ? marker->attributes.mtime_ns : 0, true};
	bool known = certainty_is_full(engine, &inode);
	if (!marker->guessed)
		return attributes_equal(&marker->attributes, &seen.object.attributes)
			       ? 0
			       : question_ask(engine, &question, err);
	if (marker->version[0])
		return known && marker->attributes.mtime_ns <= seen.object.as_of_ns
			       ? 0
			       : question_ask(engine, &question, err);
	struct store_entry unmarked = {.object = *marker};
	unmarked.object.guessed = false;
	g_strlcpy(unmarked.object.version, seen.object.version, sizeof(seen.object.version));
	unmarked.object.attributes.mtime_ns = seen.object.attributes.mtime_ns;
	return known ? 0 : question_take(engine, &question, &unmarked, false, err);
}

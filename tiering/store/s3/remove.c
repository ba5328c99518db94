/* Each object is checked just before its delete, which also names the version where the server allows (I7).
 */
#include "remove.h"

#include "base/clock.h"
#include "conditions.h"
#include "keys.h"
#include "links.h"
#include "markers.h"
#include "object.h"
#include "page.h"
#include "parallel.h"
#include "write.h"

#include <string.h>

/* A batch may have 1,000 keys, but a smaller one leaves less time between a check and its delete. */
#define BATCH_MAX 128
#define CHECK_THREADS 16
#define UNDECIDED 1

struct batch {
	struct s3 *s3;
	size_t count;
	struct store_removal *removals[BATCH_MAX];
	GString *keys[BATCH_MAX];
	struct object expected[BATCH_MAX]; /* Under those keys. */
	struct error causes[BATCH_MAX];
};

/* XML cannot carry control characters, and some servers trim the text of an element. */
static bool remove_fits_xml(const GString *key)
{
	if (!g_utf8_validate_len(key->str, key->len, NULL) || key->str[0] == ' ' || key->str[0] == '/' ||
	    key->str[key->len - 1] == ' ')
		return false;
	for (const char *c = key->str; *c; c = g_utf8_next_char(c))
		if (g_unichar_iscntrl(g_utf8_get_char(c)) || (g_utf8_get_char(c) | 1) == 0xffff)
			return false;
	return true;
}

/* That keeps the ETag. A change of mode also stores the object again, but keeps its mtime. */
static bool remove_was_resaved(const struct object *seen, const struct object *now,
			       const struct http_reply *reply)
{
	int64_t stored_s = http_parse_date(http_header(reply, "last-modified"));
	return stored_s > MAX(seen->as_of_ns, seen->attributes.mtime_ns) / NS_PER_S &&
	       now->attributes.mtime_ns > seen->attributes.mtime_ns;
}

static int remove_check(struct batch *batch, size_t nth, struct error *err)
{
	struct store_removal *removal = batch->removals[nth];
	struct object now;
	TRY(s3_resolve(batch->s3, removal->key, &batch->keys[nth], err));
	struct object *expected = &batch->expected[nth];
	*expected = removal->expected;
	s3_link_locate(batch->keys[nth], expected);
	AUTO(http_reply_clear) struct http_reply reply = {0};
	int r = s3_head(batch->s3, batch->keys[nth], &now, NULL, &reply, err);
	if (r == -ENOENT || r == -EHOSTUNREACH || r == -ECANCELED)
		return r;
	if (r == 0 && strcmp(now.version, expected->version) != 0)
		return -ESTALE;
	if ((removal->changed =
		     r == 0 && removal->spares_resave && remove_was_resaved(expected, &now, &reply)))
		return -ESTALE;
	/* With a condition, an object that may not be looked at can still go. */
	AUTO_CALL struct s3_call call = {.method = "DELETE", .key = batch->keys[nth]};
	if (s3_conditions_add(batch->s3, &call, FEATURE_DELETE_IF_MATCH, expected->version))
		return s3_call_run(&batch->s3->client, &call, err);
	TRY(r);
	if (batch->count > 1 && !removal->contended && remove_fits_xml(batch->keys[nth]))
		return UNDECIDED;
	return s3_delete(batch->s3, batch->keys[nth], err);
}

static int remove_check_task(void *arg, size_t nth, struct error *err)
{
	struct batch *batch = arg;
	int r = remove_check(batch, nth, &batch->causes[nth]);
	batch->removals[nth]->result = r == -ENOENT ? 0 : r;
	return r == -EHOSTUNREACH || r == -ECANCELED ? error_set(err, r, "%s", batch->causes[nth].text) : 0;
}

static int remove_send(struct batch *batch, struct error *err)
{
	g_autoptr(GString) body = g_string_new(NULL);
	for (size_t i = 0; i < batch->count; i++) {
		if (batch->removals[i]->result != UNDECIDED)
			continue;
		g_autofree char *key = g_markup_escape_text(batch->keys[i]->str, -1);
		g_string_append_printf(body, "<Object><Key>%s</Key></Object>", key);
	}
	if (!body->len)
		return 0;
	g_string_append(g_string_prepend(body, "<Delete>"), "</Delete>");

	AUTO_CALL struct s3_call call = {
		.method = "POST", .query = "delete=", .root = "DeleteResult", .brief = true};
	s3_call_header(&call, "content-type:application/xml");
	s3_call_body(&call, body->str, body->len);
	int r = s3_call_run(&batch->s3->client, &call, err);
	if (r < 0)
		return r == -EHOSTUNREACH || r == -ECANCELED ? r : 0;
	for (const struct xml *element = call.xml->first; element; element = element->next)
		for (size_t i = 0; i < batch->count && xml_is(element, "Deleted"); i++)
			if (batch->removals[i]->result == UNDECIDED &&
			    g_strcmp0(xml_text(element, "Key"), batch->keys[i]->str) == 0)
				batch->removals[i]->result = 0;
	return 0;
}

/* Whatever the batch did not confirm goes alone, which gives it retries and a message of its own. */
static int remove_rest_task(void *arg, size_t nth, struct error *err)
{
	struct batch *batch = arg;
	struct store_removal *removal = batch->removals[nth];
	if (removal->result != UNDECIDED)
		return 0;
	int r = s3_expect(batch->s3, batch->keys[nth], NULL, NULL, NULL, &batch->causes[nth]);
	if (r == -ESTALE)
		r = s3_expect(batch->s3, batch->keys[nth], &batch->expected[nth], NULL, NULL,
			      &batch->causes[nth])
			    ?: s3_delete(batch->s3, batch->keys[nth], &batch->causes[nth]);
	removal->result = r == -ENOENT ? 0 : r;
	return r == -EHOSTUNREACH || r == -ECANCELED ? error_set(err, r, "%s", batch->causes[nth].text) : 0;
}

/* Fails only if there is no point in going on to the next batch. */
static int remove_files(struct batch *batch, struct error *err)
{
	struct error cause;
	int r = s3_parallel_for(batch->count, CHECK_THREADS, remove_check_task, batch, &cause);
	if (r == 0)
		r = remove_send(batch, &cause);
	if (r == 0)
		r = s3_parallel_for(batch->count, CHECK_THREADS, remove_rest_task, batch, &cause);
	for (size_t i = 0; i < batch->count; i++) {
		int result = batch->removals[i]->result;
		if (result < 0 && result != -ESTALE)
			error_set(err, result, "%s", batch->causes[i].text);
		if (batch->keys[i])
			g_string_free(g_steal_pointer(&batch->keys[i]), TRUE);
	}
	batch->count = 0;
	return r < 0 ? error_set(err, r, "%s", cause.text) : 0;
}

static int remove_directory(struct s3 *s3, struct store_removal *removal, struct error *err)
{
	g_autoptr(GString) key = NULL;
	TRY(s3_resolve(s3, removal->key, &key, err));
	return s3_markers_remove(s3, key, removal, err);
}

static int remove_deepest_first(const void *left, const void *right)
{
	const struct store_removal *a = *(void *const *)left, *b = *(void *const *)right;
	return strcmp(b->key, a->key);
}

static int remove_all(struct s3 *s3, struct store_removal *removals, size_t count, struct error *err)
{
	TRY(s3_may_write(s3, err));
	g_autofree struct batch *batch = g_new0(struct batch, 1);
	g_autoptr(GPtrArray) directories = g_ptr_array_new();
	batch->s3 = s3;
	for (size_t i = 0; i < count; i++) {
		if (key_is_directory(removals[i].key))
			g_ptr_array_add(directories, &removals[i]);
		else
			batch->removals[batch->count++] = &removals[i];
		if (batch->count == BATCH_MAX || i == count - 1)
			TRY(remove_files(batch, err));
	}

	g_ptr_array_sort(directories, remove_deepest_first);
	for (unsigned i = 0; i < directories->len; i++) {
		struct store_removal *removal = directories->pdata[i];
		struct error cause;
		int r = remove_directory(s3, removal, &cause);
		removal->result = r == -ENOENT ? 0 : r;
		if (removal->result < 0 && r != -ENOTEMPTY && r != -ESTALE)
			error_set(err, r, "%s", cause.text);
		if (r == -EHOSTUNREACH || r == -ECANCELED)
			return r;
	}
	return 0;
}

void s3_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err)
{
	for (size_t i = 0; i < count; i++)
		removals[i].result = UNDECIDED;
	int r = remove_all(s3_of(store), removals, count, err);
	int denial = 0;
	for (size_t i = 0; i < count; i++) {
		if (removals[i].result == UNDECIDED)
			removals[i].result = r < 0 ? r : -EIO;
		if (removals[i].result != -EACCES)
			continue;
		if (!denial)
			denial = s3_confirm_denial(s3_of(store), -EACCES, err);
		removals[i].result = denial;
	}
}

#include "timeout_ops.h"

#include "timeout_request.h"

#include <string.h>

static int run_read(const struct store_ops *inner, struct timeout_request *request)
{
	struct buffer *buffer = request->buffer;
	return inner->read(request->store, request->key, request->second, request->offset_bytes, buffer->data,
			   buffer->bytes, request->describes ? &request->object : NULL, &request->err);
}

static int timeout_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
			void *buf, size_t bytes, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->read(store, key, version, offset_bytes, buf, bytes, ret, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_read);
	request->key = timeout_request_keep(request, key);
	request->second = timeout_request_keep(request, version);
	request->offset_bytes = offset_bytes;
	request->describes = ret;
	request->buffer = budget_take(directory_of(store)->budget, bytes, BUDGET_DEMAND);
	TRY(timeout_request_send(&request, err));
	if (bytes)
		memcpy(buf, request->buffer->data, bytes);
	if (ret)
		*ret = request->object;
	return 0;
}

static int run_read_any(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->read_any(request->store, request->key, request->buffer->data, request->buffer->bytes,
			       &request->object, &request->err);
}

static int timeout_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
			    struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->read_any(store, key, buf, bytes, ret, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_read_any);
	request->key = timeout_request_keep(request, key);
	request->buffer = budget_take(directory_of(store)->budget, bytes, BUDGET_DEMAND);
	TRY(timeout_request_send(&request, err));
	*ret = request->object;
	memcpy(buf, request->buffer->data, MIN(bytes, ret->size_bytes));
	return 0;
}

static int give_page(struct timeout_request *request)
{
	if (request->callers_marker)
		*request->callers_marker = request->object;
	return request->page(request->page_arg, request->entries, request->count);
}

static int forward_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct timeout_request *request = arg;
	request->entries = entries;
	request->count = count;
	return timeout_request_call_back(request, give_page);
}

static int run_list(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->list(request->store, request->key, forward_page, request,
			   request->callers_marker ? &request->object : NULL, &request->err);
}

static int timeout_list(struct store *store, const char *key, store_page_fn *page, void *arg,
			struct object *ret_marker, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->list(store, key, page, arg, ret_marker, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_list);
	request->key = timeout_request_keep(request, key);
	request->page = page;
	request->page_arg = arg;
	request->callers_marker = ret_marker;
	TRY(timeout_request_send(&request, err));
	if (ret_marker)
		*ret_marker = request->object;
	return 0;
}

static int run_stat(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->stat(request->store, request->key, &request->object,
			   request->describes ? &request->details : NULL, &request->err);
}

static int timeout_stat(struct store *store, const char *key, struct object *ret,
			struct store_details *ret_details, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->stat(store, key, ret, ret_details, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_stat);
	request->key = timeout_request_keep(request, key);
	request->describes = ret_details;
	TRY(timeout_request_send(&request, err));
	*ret = request->object;
	if (ret_details)
		*ret_details = request->details;
	return 0;
}

static int ask_to_proceed(struct timeout_request *request)
{
	const struct store_change *change = request->callers_change;
	return !change->proceed || change->proceed(change->arg, request->sent_bytes) ? 0 : -ECANCELED;
}

static bool forward_proceed(void *arg, uint64_t sent_bytes)
{
	struct timeout_request *request = arg;
	request->sent_bytes = sent_bytes;
	return timeout_request_call_back(request, ask_to_proceed) == 0;
}

static void request_keep_change(struct timeout_request *request, const struct store_change *change)
{
	request->changes = true;
	request->callers_change = change;
	request->change = *change;
	request->change.key = timeout_request_keep(request, change->key);
	request->change.write_id = timeout_request_keep(request, change->write_id);
	request->change.storage_class = NULL;
	request->change.proceed = forward_proceed;
	request->change.arg = request;
	if (change->expected) {
		request->expected = *change->expected;
		request->change.expected = &request->expected;
	}
	if (change->former) {
		request->former_object = *change->former->object;
		request->former = *change->former;
		request->former.key = timeout_request_keep(request, change->former->key);
		request->former.object = &request->former_object;
		request->change.former = &request->former;
	}
}

static int request_send_change(struct timeout_request **held, struct object *ret, struct error *err)
{
	struct store_former *former = (*held)->callers_change->former;
	int r = timeout_request_send(held, err);
	if (*held && former) {
		former->changed = (*held)->former.changed;
		former->now = (*held)->former.now;
	}
	if (*held && r == 0)
		*ret = (*held)->object;
	return r;
}

static size_t source_sums_bytes(const struct store_source *source)
{
	return (source->size_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES * sizeof(struct checksum);
}

static int request_keep_source(struct timeout_request *request, const struct store_source *source,
			       struct error *err)
{
	struct store_source *kept = request->given_source = &request->source;
	kept->size_bytes = source->size_bytes;
	kept->target = timeout_request_keep(request, source->target);
	if (source->chunk_sums)
		kept->chunk_sums = g_memdup2(source->chunk_sums, source_sums_bytes(source));
	if (source->prefix) {
		request->from = *source->prefix->object;
		request->prefix = *source->prefix;
		request->prefix.key = timeout_request_keep(request, source->prefix->key);
		request->prefix.write_id = timeout_request_keep(request, source->prefix->write_id);
		request->prefix.object = &request->from;
		kept->prefix = &request->prefix;
	}
	if (source->data) {
		request->buffer =
			budget_take(directory_of(request->store)->budget, source->size_bytes, BUDGET_DEMAND);
		kept->data = memcpy(request->buffer->data, source->data, source->size_bytes);
	} else if (S_ISREG(request->change.attributes.mode) && source->fd >= 0 &&
		   (kept->fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		return error_sys(err, -errno, "cannot write %s/%s", request->store->name,
				 request->change.key);
	}
	return 0;
}

static int run_put(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->put(request->store, &request->change, request->given_source, &request->object,
			  &request->err);
}

static int timeout_put(struct store *store, const struct store_change *change,
		       const struct store_source *source, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->put(store, change, source, ret, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_put);
	request_keep_change(request, change);
	if (source)
		TRY(request_keep_source(request, source, err));
	TRY(request_send_change(&request, ret, err));
	if (source && source->prefix)
		source->prefix->reused_bytes = request->prefix.reused_bytes;
	if (source && request->source.chunk_sums)
		memcpy(source->chunk_sums, request->source.chunk_sums, source_sums_bytes(source));
	return 0;
}

static int run_copy(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->copy(request->store, &request->change, request->key, &request->from, request->moving,
			   &request->object, &request->err);
}

static int timeout_copy(struct store *store, const struct store_change *change, const char *from_key,
			const struct object *from, bool moving, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->copy(store, change, from_key, from, moving, ret, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_copy);
	request_keep_change(request, change);
	request->key = timeout_request_keep(request, from_key);
	request->from = *from;
	request->moving = moving;
	return request_send_change(&request, ret, err);
}

static int run_rename(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->rename(request->store, request->key, request->second, &request->err);
}

static int timeout_rename(struct store *store, const char *from_key, const char *to_key, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->rename(store, from_key, to_key, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_rename);
	request->changes = true;
	request->key = timeout_request_keep(request, from_key);
	request->second = timeout_request_keep(request, to_key);
	return timeout_request_send(&request, err);
}

static int run_remove(const struct store_ops *inner, struct timeout_request *request)
{
	inner->remove(request->store, request->removals, request->count, &request->err);
	return 0;
}

static void timeout_remove(struct store *store, struct store_removal *removals, size_t count,
			   struct error *err)
{
	if (!timeout_applies(store)) {
		timeout_inner(store)->remove(store, removals, count, err);
		return;
	}
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_remove);
	request->changes = true;
	request->count = count;
	request->removals = g_memdup2(removals, count * sizeof(*removals));
	for (size_t i = 0; i < count; i++)
		request->removals[i].key = timeout_request_keep(request, removals[i].key);
	int r = timeout_request_send(&request, err);
	for (size_t i = 0; i < count; i++)
		removals[i].result = r < 0 ? r : request->removals[i].result;
}

static int run_check(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->check(request->store, &request->err);
}

static int timeout_check(struct store *store, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->check(store, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_check);
	return timeout_request_send(&request, err);
}

static int run_tidy(const struct store_ops *inner, struct timeout_request *request)
{
	return inner->tidy(request->store, &request->err);
}

static int timeout_tidy(struct store *store, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_inner(store)->tidy(store, err);
	AUTO_REQUEST struct timeout_request *request = timeout_request_new(store, run_tidy);
	return timeout_request_send(&request, err);
}

void timeout_install(struct directory *directory, const struct store_setup *setup)
{
	struct store_ops *ops = timeout_wrap(directory, setup);
	ops->read = timeout_read;
	ops->read_any = timeout_read_any;
	ops->list = timeout_list;
	ops->stat = timeout_stat;
	ops->put = timeout_put;
	ops->copy = timeout_copy;
	ops->rename = timeout_rename;
	ops->remove = timeout_remove;
	ops->check = timeout_check;
	ops->tidy = timeout_tidy;
}

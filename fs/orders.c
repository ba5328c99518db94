/* The orders of protocol.h. */
#include "mover/placement/orders.h"

#include "base/text.h"
#include "fs/control.h"
#include "fs/notifier.h"
#include "fs/order.h"
#include "fs/protocol.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/tracer.h"
#include "mover/repair/care.h"
#include "mover/repair/checkup.h"
#include "mover/repair/rebuild.h"
#include "mover/repair/scrub.h"
#include "mover/writeback/delay.h"

#include <poll.h>
#include <sys/socket.h>

#define REPORT_NS (100 * NS_PER_MS)

static json_t *order_text(const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	return json_string(text);
}

/* Takes `value`. */
static void order_send(struct order *order, const char *kind, json_t *value, int flags)
{
	g_autoptr(json_t) message = json_pack("{so}", kind, value);
	g_autofree char *text = json_dumps(message, JSON_COMPACT);
	if (text)
		send(order->client, text, strlen(text), MSG_NOSIGNAL | flags);
}

static json_t *order_describe(const struct progress *progress)
{
	json_t *counts = json_pack(
		"{sI,sI,sI,sI,sI,sI,sI}", "files", (json_int_t)progress->files, "bytes",
		(json_int_t)progress->bytes, "total_files", (json_int_t)progress->total_files, "total_bytes",
		(json_int_t)progress->total_bytes, "added", (json_int_t)progress->added, "changed",
		(json_int_t)progress->changed, "removed", (json_int_t)progress->removed);
	if (progress->note.text[0])
		json_object_set_new(counts, "note", order_text(progress->note.text));
	return counts;
}

static bool order_report(struct progress *progress)
{
	struct order *order = (struct order *)progress;
	if (clock_steady_ns() - order->reported_ns < REPORT_NS)
		return !order->fs->tiers->stopping;
	struct pollfd state = {.fd = order->client, .events = POLLRDHUP};
	if (poll(&state, 1, 0) > 0)
		return false;
	order->reported_ns = clock_steady_ns();
	order_send(order, "progress", order_describe(progress), MSG_DONTWAIT);
	return true;
}

typedef int key_fn(struct tiers *tiers, const char *key, struct progress *progress, struct error *err);

static int order_each_key(struct order *order, key_fn *run)
{
	struct tiers *tiers = order->fs->tiers;
	for (unsigned i = 0; i < order->inodes->len; i++) {
		struct inode inode;
		g_autoptr(GPtrArray) keys = NULL;
		int r = index_get_inode(tiers->index, g_array_index(order->inodes, uint64_t, i), &inode);
		if (r == 0)
			r = names_keys(tiers->index, &inode, &keys);
		if (!keys || r < 0 || !keys->len)
			return error_sys(&order->err, r < 0 ? r : -ENOENT,
					 "a path has just been removed or replaced");
		for (unsigned k = 0; k < keys->len; k++)
			TRY(run(tiers, keys->pdata[k], &order->progress, &order->err));
	}
	return 0;
}

static int order_run_refresh(struct order *order)
{
	TRY(order_each_key(order, refresh_run));
	return notifier_drain(order->fs, &order->progress);
}

static int order_run_flush(struct order *order)
{
	struct progress *progress = &order->progress;
	TRY(order_each_key(order, writeback_flush));
	for (unsigned i = 0; progress->scratch_files && i < order->inodes->len; i++) {
		struct inode inode;
		if (index_get_inode(order->fs->tiers->index, g_array_index(order->inodes, uint64_t, i),
				    &inode) == 0 &&
		    delay_inode_is_scratch(order->fs->tiers, &inode))
			return error_set(
				&order->err, -EPERM,
				"%s is scratch, which is never written back; move it, or change its rule",
				inode.name);
	}
	if (progress->scratch_files)
		error_set(&progress->note, 0, "%" PRIu64 " scratch %s on flash only", progress->scratch_files,
			  progress->scratch_files == 1 ? "file stays" : "files stay");
	return 0;
}

static void order_emit_trace(struct progress *progress, const void *data, size_t bytes)
{
	G_STATIC_ASSERT(TRACER_EMIT_BYTES * 3 / 2 < PROTOCOL_MESSAGE_BYTES);
	g_autofree char *text = g_base64_encode(data, bytes);
	order_send((struct order *)progress, "trace", json_string(text), 0);
}

static int order_run_trace(struct order *order)
{
	return tracer_run(order->fs->tiers, order_emit_trace, &order->progress, &order->err);
}

static void order_found(struct progress *progress, const json_t *finding)
{
	order_send((struct order *)progress, "finding", json_deep_copy(finding), 0);
}

static int order_run_scrub(struct order *order)
{
	bool cold = json_is_true(json_object_get(order->request, "cold"));
	TRY(scrub_run(&(struct scrub){order->fs->tiers, cold, &order->progress}, order->inodes, &order->err));
	return notifier_drain(order->fs, &order->progress);
}

static int order_run_fsck(struct order *order)
{
	bool repair = json_is_true(json_object_get(order->request, "repair"));
	TRY(fsck_run(&(struct fsck){order->fs->tiers, repair, &order->progress, &order->err}));
	return notifier_drain(order->fs, &order->progress);
}

static int order_run_backup(struct order *order)
{
	return care_back_up(order->fs->tiers, &order->progress, &order->err);
}

static int order_run_doctor(struct order *order)
{
	checkup_disks(order->rows, order->fs->config, order->fs->tiers);
	checkup_stores(order->rows, order->fs->config, order->fs->tiers);
	return 0;
}

static const struct {
	const char *name;
	int (*run)(struct order *order);
} order_kinds[] = {
	{"promote", order_run_promote},
	{"demote", order_run_demote},
	{"pin", order_run_pin},
	{"unpin", order_run_unpin},
	{"explain", order_run_explain},
	{"policy show", order_run_policy_show},
	{"policy set", order_run_policy_set},
	{"policy reset", order_run_policy_reset},
	{"policy reload", order_run_policy_reload},
	{"refresh", order_run_refresh},
	{"flush", order_run_flush},
	{"trace", order_run_trace},
	{"scrub", order_run_scrub},
	{"fsck", order_run_fsck},
	{"backup", order_run_backup},
	{"doctor", order_run_doctor},
	{"dataset create", order_run_dataset_create},
	{"dataset list", order_run_dataset_list},
	{"dataset show", order_run_dataset_show},
	{"dataset locate", order_run_dataset_locate},
	{"dataset verify", order_run_dataset_verify},
	{"dataset delete", order_run_dataset_delete},
	{"dataset request", order_run_dataset_request},
	{"dataset stage", order_run_dataset_stage},
	{"dataset release", order_run_dataset_release},
	{"dataset import", order_run_dataset_import},
};

static int order_run(struct order *order)
{
	const char *name = json_string_value(json_object_get(order->request, "order"));
	const json_t *inodes = json_object_get(order->request, "inodes");
	if (!name || json_array_size(inodes) > PROTOCOL_INODES_MAX)
		return error_set(&order->err, -EINVAL,
				 "an order is one JSON object of at most %d bytes and %d inodes",
				 PROTOCOL_MESSAGE_BYTES, PROTOCOL_INODES_MAX);
	for (size_t i = 0; i < json_array_size(inodes); i++) {
		uint64_t ino = (uint64_t)json_integer_value(json_array_get(inodes, i));
		g_array_append_val(order->inodes, ino);
	}
	if (order->inodes->len > PROTOCOL_LIST_MAX)
		return error_set(&order->err, -E2BIG, "an order takes at most %d paths; name directories",
				 PROTOCOL_LIST_MAX);
	if (order_flag(order, "more"))
		return 0;
	for (size_t i = 0; i < G_N_ELEMENTS(order_kinds); i++)
		if (g_str_equal(name, order_kinds[i].name))
			return order_kinds[i].run(order);
	return error_set(&order->err, -EINVAL,
			 "the daemon knows no order '%s'; 'tierfs restart' brings it up to date", name);
}

void orders_serve(struct filesystem *fs, int client)
{
	g_autofree char *message = g_malloc(PROTOCOL_MESSAGE_BYTES);
	g_autoptr(GArray) inodes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (ssize_t bytes; (bytes = recv(client, message, PROTOCOL_MESSAGE_BYTES, MSG_TRUNC)) > 0;) {
		g_autoptr(json_t) request =
			bytes > PROTOCOL_MESSAGE_BYTES ? NULL : json_loadb(message, (size_t)bytes, 0, NULL);
		g_autoptr(json_t) rows = json_array();
		struct order order = {
			{.report = order_report, .found = order_found}, fs, client, 0, request, inodes, rows};
		int r = order_run(&order);
		if (r < 0 || !order_flag(&order, "more"))
			g_array_set_size(inodes, 0);
		for (size_t i = 0; r == 0 && i < json_array_size(rows); i++)
			order_send(&order, "row", json_incref(json_array_get(rows, i)), 0);
		if (r < 0 && fs->tiers->stopping)
			return; /* The client says that the daemon went away. */
		if (r < 0)
			order_send(&order, "error",
				   order_text(order.err.text[0] ? order.err.text : g_strerror(-r)), 0);
		else
			order_send(&order, "done", order_describe(&order.progress), 0);
	}
}

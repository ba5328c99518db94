#include "version_report.h"

#include "base/text.h"
#include "engine/namespace/listing.h"
#include "engine/state/rights.h"
#include "engine/versions/catalog.h"
#include "engine/versions/pack_mounts.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_source.h"
#include "engine/versions/version_view.h"
#include "manifest/line.h"

#include <math.h>

/* In Base64, it still fits one message. */
#define PIECE_BYTES 32768

struct report {
	struct engine *engine;
	const struct version *version;
	uint64_t bytes[TIER_COUNT];
	struct progress *progress;
};

static json_t *report_text(const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	return json_string(text);
}

json_t *dataset_describe(struct engine *engine, const struct version_header *header, struct version *loaded,
			 const struct caller *user)
{
	json_t *row = json_pack("{so,ss,ss,so,sI,sb,sb,sI,sI}", "dataset", report_text(header->dataset),
				"version", header->name, "id", header->id, "message",
				report_text(header->message), "created_s", (json_int_t)header->created_s,
				"complete", header->complete, "copied", header->copied, "files",
				(json_int_t)header->files, "bytes", (json_int_t)header->bytes);
	json_object_set_new(
		row, "packed",
		json_boolean(header->complete && catalog_lists_pack(engine, pack_name(header).text, NULL)));
	version_requests_describe(engine, loaded, user, row);
	if (header->by_user)
		json_object_set_new(row, "creator", json_integer(header->creator));
	return row;
}

/* Adds its row if the user could find its place from `key`, and read it. */
static int dataset_list_for_user(struct engine *engine, const char *key, const struct listed *listed,
				 struct version_header *header, json_t *rows, struct progress *progress,
				 struct error *err)
{
	g_autofree char *place = g_strconcat(header->dataset, "@", header->name, NULL);
	struct inode inode;
	TRY(listing_ensure_above(engine, place, err));
	int r = rights_find(engine->index, progress->user, place, MIN(strlen(key), strlen(header->dataset)),
			    &inode);
	if (r < 0 && r != -ENOENT)
		return 0;
	AUTO_VERSION struct version *version = NULL;
	r = catalog_load(engine, listed->name, &version, err);
	if (r < 0)
		return r == -ENOENT || r == -EBADMSG ? 0 : r;
	bool own = header->by_user && header->creator == progress->user->uid;
	if (!own && !version_view_is_open(engine, version, progress->user))
		return 0;
	TRY(version_view_header(version, progress, header));
	return json_array_append_new(rows, dataset_describe(engine, header, version, progress->user));
}

int dataset_list(struct engine *engine, const char *key, json_t *rows, struct progress *progress,
		 struct error *err)
{
	TRY(catalog_sync(engine, 0, err));
	g_autoptr(GArray) all = catalog_listed(engine, NULL, NULL);
	for (unsigned i = 0; i < all->len; i++) {
		const struct listed *listed = &g_array_index(all, struct listed, i);
		struct version_header header;
		int r = catalog_read_version_header(engine, listed, &header, err);
		if (r == -ESTALE || (r == -EBADMSG && progress->user))
			continue;
		TRY(r);
		AUTO_VERSION struct version *loaded = catalog_find(engine, listed->name);
		g_autofree char *tree = g_strconcat(header.dataset, "/", NULL);
		if (!g_str_has_prefix(tree, key))
			continue;
		if (progress->user)
			TRY(dataset_list_for_user(engine, key, listed, &header, rows, progress, err));
		else
			json_array_append_new(rows, dataset_describe(engine, &header, loaded, NULL));
	}
	return 0;
}

static int report_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct report *report = arg;
	struct content content;
	if (!S_ISREG(entry->attributes.mode))
		return 0;
	uint64_t local_bytes = 0;
	if (version_source_find(report->engine, report->version, entry, SOURCE_EXISTING, &content, NULL) ==
		    0 &&
	    content.copy.form != COPY_NONE) {
		local_bytes = copy_is_whole(&content.copy) ? entry->size_bytes
							   : MIN(content.copy.disk_bytes, entry->size_bytes);
		uint64_t warm_bytes = content.copy.form == COPY_PARTIAL
					      ? MIN(copy_tier_bytes(&content.copy, TIER_WARM), local_bytes)
				      : copy_tier(&content.copy) == TIER_WARM ? local_bytes
									      : 0;
		report->bytes[TIER_WARM] += warm_bytes;
		report->bytes[TIER_HOT] += local_bytes - warm_bytes;
	}
	report->bytes[TIER_COLD] += entry->size_bytes - local_bytes;
	report->progress->files++;
	return 0;
}

/* Each tier has the same share of the files as of the image. */
static void report_image(struct report *report, uint64_t files_bytes)
{
	struct content image;
	report->bytes[TIER_COLD] = files_bytes;
	if (version_source_find(report->engine, report->version, NULL, SOURCE_EXISTING, &image, NULL) < 0)
		return;
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		double share = copy_is_whole(&image.copy) ? copy_is_in(&image.copy, tier)
							  : (double)copy_tier_bytes(&image.copy, tier) /
								    (double)image.size_bytes;
		report->bytes[tier] =
			MIN((uint64_t)ceil(share * (double)files_bytes), report->bytes[TIER_COLD]);
		report->bytes[TIER_COLD] -= report->bytes[tier];
	}
}

static void report_pack(struct engine *engine, struct version *version, json_t *row)
{
	g_autofree char *reason = pack_mounts_explain(engine, version);
	g_autofree char *key = pack_key(&version->pack_name);
	json_object_update_new(row, json_pack("{ss,so*}", "served_by", reason ? "fuse" : "kernel",
					      "served_by_reason", reason ? report_text(reason) : NULL));
	if (version->pack)
		json_object_update_new(row, json_pack("{ss,sI}", "pack", key, "pack_bytes",
						      (json_int_t)version->pack->layout.image_bytes));
}

int dataset_show(struct engine *engine, struct version *version, json_t *rows, struct progress *progress,
		 struct error *err)
{
	struct report report = {engine, version, .progress = progress};
	struct version_header header;
	TRY(version_view_header(version, progress, &header));
	progress->total_files = header.files;
	if (version->pack)
		report_image(&report, header.bytes);
	else
		TRY(version_view_each(version, report_entry, &report, progress));
	json_t *row = dataset_describe(engine, &header, version, progress->user);
	report_pack(engine, version, row);
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		g_autofree char *field = g_strconcat(tier_name(tier), "_bytes", NULL);
		json_object_set_new(row, field, json_integer((json_int_t)report.bytes[tier]));
	}
	return json_array_append_new(rows, row);
}

struct sending {
	struct engine *engine;
	const struct version *version;
	struct progress *progress;
	GString *lines;
	uint64_t sent_bytes;
	GChecksum *digest;
};

static void sending_send(struct sending *sending, size_t bytes)
{
	g_autofree char *text = g_base64_encode((const guchar *)sending->lines->str, bytes);
	g_autoptr(json_t) piece = json_pack("{sI,ss}", "at", (json_int_t)sending->sent_bytes, "lines", text);
	sending->progress->found(sending->progress, piece);
	g_checksum_update(sending->digest, (const guchar *)sending->lines->str, (gssize)bytes);
	g_string_erase(sending->lines, 0, (gssize)bytes);
	sending->sent_bytes += bytes;
}

static int sending_add(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct sending *sending = arg;
	struct manifest_entry corrected;
	struct attributes learnt;
	if (version_source_corrects(sending->engine, sending->version, entry, &learnt)) {
		corrected = *entry;
		corrected.attributes = learnt;
		entry = &corrected;
	}
	manifest_format(entry, sending->lines);
	g_string_append_c(sending->lines, '\n');
	while (sending->lines->len >= PIECE_BYTES)
		sending_send(sending, PIECE_BYTES);
	return 0;
}

int dataset_send_manifest(struct engine *engine, struct version *version, json_t *rows,
			  struct progress *progress)
{
	struct version_header header;
	TRY(version_view_header(version, progress, &header));
	header.pack_only = false; /* A bundle has the bytes. */
	g_autoptr(GString) lines = g_string_new(NULL);
	g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_SHA256);
	g_checksum_update(digest, (const guchar *)header.id, -1);
	struct sending sending = {engine, version, progress, lines, 0, digest};
	TRY(version_view_each(version, sending_add, &sending, progress));
	sending_send(&sending, lines->len);

	/* A part must not pass for the whole where it is imported. */
	bool partial = header.entries != version->header.entries;
	const char *hex = g_checksum_get_string(digest);
	if (partial)
		g_snprintf(header.id, sizeof(header.id), "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12,
			   hex + 16, hex + 20);
	return json_array_append_new(
		rows, json_pack("{so,sb}", "title", version_header_encode(&header), "partial", partial));
}

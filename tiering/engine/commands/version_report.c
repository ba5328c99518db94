#include "version_report.h"

#include "base/text.h"
#include "engine/versions/catalog.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_source.h"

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

json_t *dataset_describe(struct engine *engine, const struct version_header *header, struct version *loaded)
{
	json_t *row = json_pack("{so,ss,ss,so,sI,sb,sb,sI,sI}", "dataset", report_text(header->dataset),
				"version", header->name, "id", header->id, "message",
				report_text(header->message), "created_s", (json_int_t)header->created_s,
				"complete", header->complete, "copied", header->copied, "files",
				(json_int_t)header->files, "bytes", (json_int_t)header->bytes);
	version_requests_describe(engine, loaded, row);
	return row;
}

int dataset_list(struct engine *engine, const char *key, json_t *rows, struct error *err)
{
	TRY(catalog_sync(engine, 0, err));
	g_autoptr(GArray) all = catalog_listed(engine, NULL, NULL);
	for (unsigned i = 0; i < all->len; i++) {
		const struct listed *listed = &g_array_index(all, struct listed, i);
		struct version_header header;
		int r = catalog_read_version_header(engine, listed, &header, err);
		if (r == -ESTALE)
			continue;
		TRY(r);
		AUTO_VERSION struct version *loaded = catalog_find(engine, listed->name);
		g_autofree char *tree = g_strconcat(header.dataset, "/", NULL);
		if (g_str_has_prefix(tree, key))
			json_array_append_new(rows, dataset_describe(engine, &header, loaded));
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
		report->bytes[content.copy.tier] += local_bytes;
	}
	report->bytes[TIER_COLD] += entry->size_bytes - local_bytes;
	report->progress->files++;
	return report->engine->stopping || !report->progress->report(report->progress) ? -ECANCELED : 0;
}

int dataset_show(struct engine *engine, struct version *version, json_t *rows, struct progress *progress,
		 struct error *err)
{
	struct report report = {engine, version, .progress = progress};
	progress->total_files = version->header.files;
	TRY(manifest_merge(NULL, version->manifest, report_entry, &report));
	json_t *row = dataset_describe(engine, &version->header, version);
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		g_autofree char *field = g_strconcat(tier_name(tier), "_bytes", NULL);
		json_object_set_new(row, field, json_integer((json_int_t)report.bytes[tier]));
	}
	return json_array_append_new(rows, row);
}

/* What `dataset list` and `dataset show` print. */
#include "base/text.h"
#include "mover/versions/datasets.h"
#include "mover/versions/holder.h"

struct survey {
	struct tiers *tiers;
	const struct version *version;
	uint64_t bytes[TIER_COUNT];
	struct progress *progress;
};

static json_t *survey_text(const char *bytes)
{
	g_autofree char *text = text_escape(bytes);
	return json_string(text);
}

json_t *dataset_describe(struct tiers *tiers, const struct title *title, struct version *loaded)
{
	json_t *row =
		json_pack("{so,ss,ss,so,sI,sb,sb,sI,sI}", "dataset", survey_text(title->dataset), "version",
			  title->name, "id", title->id, "message", survey_text(title->message), "created_s",
			  (json_int_t)title->created_s, "complete", title->complete, "copied", title->copied,
			  "files", (json_int_t)title->files, "bytes", (json_int_t)title->bytes);
	json_t *requests = json_array();
	LOCKED(&tiers->catalog->lock);
	const char *id;
	json_t *until_s;
	size_t count = loaded ? requests_count(loaded) : 0;
	json_object_foreach (count ? loaded->requests : NULL, id, until_s)
		json_array_append_new(requests, json_pack("{ss,so}", "id", id, "until_s",
							  json_integer_value(until_s) == REQUEST_FOR_GOOD
								  ? json_null()
								  : json_copy(until_s)));
	json_object_set_new(row, "requests", requests);
	json_object_set_new(row, "reserved_bytes", json_integer(count ? (json_int_t)loaded->held_bytes : 0));
	json_object_set_new(row, "last_used_s",
			    loaded && loaded->used_s ? json_integer(loaded->used_s) : json_null());
	return row;
}

int dataset_list(struct tiers *tiers, const char *key, json_t *rows, struct error *err)
{
	TRY(catalog_sync(tiers, 0, err));
	g_autoptr(GArray) all = catalog_listed(tiers, NULL, NULL);
	for (unsigned i = 0; i < all->len; i++) {
		const struct listed *listed = &g_array_index(all, struct listed, i);
		struct title title;
		int r = catalog_read_title(tiers, listed, &title, err);
		if (r == -ESTALE)
			continue;
		TRY(r);
		AUTO_VERSION struct version *loaded = catalog_find(tiers, listed->name);
		g_autofree char *tree = g_strconcat(title.dataset, "/", NULL);
		if (g_str_has_prefix(tree, key))
			json_array_append_new(rows, dataset_describe(tiers, &title, loaded));
	}
	return 0;
}

static int survey_entry(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct survey *survey = arg;
	struct content content;
	if (!S_ISREG(entry->attributes.mode))
		return 0;
	uint64_t local_bytes = 0;
	if (holder_find(survey->tiers, survey->version, entry, HOLDER_EXISTING, &content, NULL) == 0 &&
	    content.copy.form != COPY_NONE) {
		local_bytes = copy_is_whole(&content.copy) ? entry->size_bytes
							   : MIN(content.copy.disk_bytes, entry->size_bytes);
		survey->bytes[content.copy.tier] += local_bytes;
	}
	survey->bytes[TIER_COLD] += entry->size_bytes - local_bytes;
	survey->progress->files++;
	return survey->tiers->stopping || !survey->progress->report(survey->progress) ? -ECANCELED : 0;
}

int dataset_show(struct tiers *tiers, struct version *version, json_t *rows, struct progress *progress,
		 struct error *err)
{
	struct survey survey = {tiers, version, .progress = progress};
	progress->total_files = version->title.files;
	TRY(manifest_merge(NULL, version->manifest, survey_entry, &survey));
	json_t *row = dataset_describe(tiers, &version->title, version);
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		g_autofree char *field = g_strconcat(tier_name(tier), "_bytes", NULL);
		json_object_set_new(row, field, json_integer((json_int_t)survey.bytes[tier]));
	}
	return json_array_append_new(rows, row);
}

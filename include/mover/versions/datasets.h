/* datasets: what `tierfs dataset` asks for. These block, and report progress on the caller's thread. */
#pragma once

#include "mover/placement/orders.h"
#include "mover/versions/catalog.h"

/* Freezes the live tree that `title` names. Sets the title's totals. */
int dataset_create(struct tiers *tiers, struct title *title, struct progress *progress, struct error *err);
/* Call in the transaction that queues `key`: a tree that is being frozen must not change. */
void dataset_note_change(struct tiers *tiers, const char *key);
/* Stores the version in a bundle that has been verified. -EALREADY if it is there. */
int dataset_import(struct tiers *tiers, const char *path, struct progress *progress, struct error *err);
/* Says in progress->note if its bytes could not be freed yet. */
int dataset_delete(struct tiers *tiers, const char *dataset, const char *name, struct progress *progress,
		   struct error *err);

/* These add rows. */
int dataset_list(struct tiers *tiers, const char *key, json_t *rows, struct error *err);
int dataset_show(struct tiers *tiers, struct version *version, json_t *rows, struct progress *progress,
		 struct error *err);
json_t *dataset_describe(struct tiers *tiers, const struct title *title, struct version *loaded);

enum verdict_kind {
	VERIFIED_BY_CHECKSUM,
	VERIFIED_BY_ETAG,
	VERIFIED_NOT,
};
/* Checks each file in the cold tier, and tells `report` of it on the caller's thread. */
int dataset_verify(struct tiers *tiers, const struct version *version,
		   void (*report)(struct progress *progress, const char *path, enum verdict_kind kind,
				  const char *fault),
		   struct progress *progress, struct error *err);

/* ---- Requests: versions that are kept on flash ---- */

#define REQUESTS_MAX 256
#define REQUEST_FOR_GOOD INT64_MAX

/* Adds or renews a request, and reserves what room there is. Says in progress->note if that is not enough. */
int request_add(struct tiers *tiers, struct version *version, const char *id, int64_t until_s,
		struct shard shard, struct progress *progress, struct error *err);
int request_remove(struct tiers *tiers, struct version *version, const char *id, struct error *err);
/* Brings to flash what there is room for. */
int request_stage(struct tiers *tiers, struct version *version, struct progress *progress, struct error *err);
void request_stage_soon(struct tiers *tiers, const struct version *version);
/* Goes on with the requests of an earlier worker. */
void requests_resume(struct tiers *tiers);
/* Whether a request keeps this content from being evicted. */
bool requests_hold(struct tiers *tiers, const struct content *content);
/* The requests that have not expired. Needs the catalog's lock. */
size_t requests_count(struct version *version);

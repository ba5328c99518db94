/* page: one page of ListObjectsV2. */
#pragma once

#include "s3.h"

struct s3_item {
	GString *part; /* What follows the prefix that was listed; a directory's lacks the last slash. */
	bool directory;
	uint64_t size_bytes;
	int64_t mtime_ns;
	char version[VERSION_BYTES];
};

struct s3_page {
	bool deep;        /* The caller sets it to list with no delimiter. Then a part may hold slashes. */
	GPtrArray *items; /* In the order of the reply. */
	char *token;      /* NULL on the last page. */
};

/* False if the reply is not a well-formed page of keys that start with `prefix`. */
bool s3_page_parse(const struct xml *root, const GString *prefix, struct s3_page *ret);
/* Replaces `page`, which starts with no items or token, with the next one. An `items_max` of 0 asks for a
 * full page. */
int s3_page_next(struct s3 *s3, const GString *prefix, unsigned items_max, struct s3_page *page,
		 struct error *err);
void s3_page_clear(struct s3_page *page);
int s3_check(struct store *store, struct error *err);
/* False if `etag` is NULL or unfit to be a version. */
bool s3_version_from_etag(const char *etag, char ret[VERSION_BYTES]);

/* upload_journal: the multipart uploads that this node has begun and not ended, a file each. */
#pragma once

#include "s3.h"

int s3_upload_journal_add(struct s3 *s3, const GString *key, const char *upload_id, char **ret_path,
			  struct error *err);
/* Aborts the upload, or leaves it to s3_tidy(). `path` may be NULL. */
void s3_upload_journal_abandon(struct s3 *s3, const GString *key, const char *upload_id, const char *path);
int s3_tidy(struct store *store, struct error *err);

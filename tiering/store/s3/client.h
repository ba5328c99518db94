/* client: a signed request to the bucket, retried for a few seconds, or for up to a minute while the server
 * throttles, with each failure put into words.
 *
 * Locking  Any thread may call.
 * Errors   -ENOENT: no such key or upload. -ESTALE: a condition failed. -EHOSTUNREACH: try later.
 *          -EACCES: this request is denied. -ENXIO: wrong bucket, region, keys, certificate or clock.
 *          -ENODATA: archived, or needs its owner's key. -ENOSPC: the bucket is full. -EFBIG: too large.
 * -EIO: anything else.
 */
#pragma once

#include "credentials.h"
#include "store/store.h"
#include "throttle.h"
#include "xml.h"

#include <pthread.h>

#define S3_SSE "x-amz-server-side-encryption"
#define S3_SSE_KEY S3_SSE "-aws-kms-key-id"

struct s3_client {
	struct store *store; /* For its name, `stopping`, `requests` and meter. */
	struct s3_settings settings;
	struct http *http;
	struct s3_credentials *credentials; /* NULL if anonymous. */
	struct throttle throttle;
	atomic_bool bucket_seen;
	atomic_bool is_minio, is_r2, is_seaweedfs;
	atomic_bool encryption_seen;  /* A reply has been about an encrypted object. */
	atomic_int_fast64_t date_s;   /* The server's clock, as the latest reply gave it. */
	pthread_mutex_t lock;         /* For the region. */
	char region[S3_REGION_BYTES]; /* As the server has named it, or "". */
};

struct s3_call {
	const char *method;
	const GString *key;    /* The whole S3 key, which may hold NULs. NULL for the bucket. */
	const GString *listed; /* A listing's prefix, for messages. */
	const char *query;     /* As sigv4.h wants it. May be NULL. */
	GPtrArray *headers;    /* Made by s3_call_header(). */
	struct http_body body;
	const char *body_hash; /* May be NULL. Its SHA-256, to be signed in place of a Content-MD5. */
	/* As in http.h. A reply that was cut after some bytes is a success, for the caller to resume. */
	char *into;
	size_t into_bytes;
	const char *root; /* If set, only an XML reply with this root element is a success. */
	bool slow;        /* The server may work for minutes in silence. */
	bool long_listing;
	bool brief; /* It rests on a check that was just made (I7), or holds others up: it sits out no
		       throttling. */
	/* May be NULL. Called before the first try, and after each that was throttled. A failure ends the
	 * call. */
	int (*prepare)(void *arg, struct error *err);
	void *prepare_arg;

	bool repeated; /* An earlier try may have taken effect. */
	struct http_reply reply;
	struct xml *xml;
};

int s3_client_open(struct s3_client *client, struct store *store, const struct config_cold *cold,
		   struct error *err);
void s3_client_close(struct s3_client *client);
/* Whether it adds encryption headers of its own to each call that makes an object. */
bool s3_client_encrypts(const struct s3_client *client);

/* Adds name:value, with the name in lower case. */
void s3_call_header(struct s3_call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Sets the body, which stays the caller's, and its Content-MD5. */
void s3_call_body(struct s3_call *call, const void *body, size_t bytes);
int s3_call_run(struct s3_client *client, struct s3_call *call, struct error *err);
/* Whether the result of s3_call_run() may mean that the server does not take such a request. */
bool s3_call_is_unsupported(const struct s3_call *call, int result);
void s3_call_clear(struct s3_call *call);
#define AUTO_CALL __attribute__((cleanup(s3_call_clear)))

/* Like error_set(), with the address of `key` (or of the store, for NULL) in front. */
int s3_fail(const struct s3_client *client, const GString *key, struct error *err, int code,
	    const char *format, ...) __attribute__((format(printf, 5, 6)));

/* sigv4: AWS Signature Version 4, as pure functions. The caller frees each result with g_free(). */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct sigv4_request {
	const char *method;
	const char *path;   /* Encoded. */
	const char *query;  /* Encoded and sorted, with an equals sign in every pair. */
	GPtrArray *headers; /* Each is name:value, with the name in lower case. All are signed. */
	const char *payload_hash;
	const char *timestamp; /* 20130524T000000Z */
	const char *region;
	const char *service; /* s3 or sts */
};

struct sigv4_digest {
	unsigned char bytes[32]; /* A SHA-256. */
};

/* Percent-encodes any bytes, NULs too, the one way that SigV4 allows. */
char *sigv4_encode(const char *bytes, size_t length, bool keep_slashes);
/* As a payload's hash is written. */
char *sigv4_hex(const struct sigv4_digest *digest);
/* Returns the value of the Authorization header, and sorts request->headers. */
char *sigv4_authorization(const struct sigv4_request *request, const char *key_id, const char *secret);

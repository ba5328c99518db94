/* http: one request and its reply, over a pool of open connections. The only module that calls libcurl.
 *
 * Locking  Any thread may call. It never retries and never follows a redirect.
 */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct http;

struct http_body {
	const void *data;
	size_t bytes;
	int fd; /* With no data, the bytes are read from here. If that fails, the request gives -ENODATA. */
	uint64_t offset_bytes;
};

struct http_request {
	const char *method;
	const char *url;
	GPtrArray *headers; /* Each is name:value. May be NULL. */
	struct http_body body;
	/* If set, a successful reply's body goes here, and what does not fit is dropped. */
	char *into;
	size_t into_bytes;
	int64_t stall_ns; /* How long to wait while no byte moves. */
	bool direct;      /* Through no proxy. */
};

struct http_reply {
	long status;
	GHashTable *headers; /* Names are in lower case. */
	GString *body;
	size_t into_bytes; /* How much of `into` was filled. */
};

struct http_url {
	char *scheme;
	char *host;      /* An IPv6 address keeps its brackets. */
	char *authority; /* With the port, if one was given. */
	char *path;      /* With no slash at the end. */
};

/* `ca_path` may be NULL. */
struct http *http_new(const char *ca_path, const atomic_bool *stopping);
void http_free(struct http *http);

/* Returns 0 for a whole reply of any status, and -EHOSTUNREACH if trying again may help. Either way `reply`
 * is cleared first, and holds what arrived. The message gives only the cause. */
int http_send(struct http *http, const struct http_request *request, struct http_reply *reply,
	      struct error *err);
void http_reply_clear(struct http_reply *reply);
/* NULL if absent. */
const char *http_header(const struct http_reply *reply, const char *name);
void http_add_header(GPtrArray *headers, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Whether `text` is printable ASCII, and so cannot end a header early. */
bool http_is_plain(const char *text);
/* Seconds since 1970, or -1. `date` may be NULL. */
int64_t http_parse_date(const char *date);

/* False unless it is an http or https URL with no user name or password. */
bool http_url_parse(const char *text, struct http_url *ret);
void http_url_clear(struct http_url *url);

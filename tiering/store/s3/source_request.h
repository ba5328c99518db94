/* source_request: one request to a server that gives out keys. */
#pragma once

#include "settings.h"

/* What fetching needs. All three outlive the cache. */
struct s3_sources {
	const struct s3_settings *settings;
	struct http *http;
	const atomic_bool *stopping;
};

/* Sends a request to a source of keys, which messages call `source`. Only a 200 is a success. */
int s3_source_ask(const struct s3_sources *sources, const char *source, struct http_request *request,
		  struct http_reply *reply, struct error *err);
/* 0, or else -EACCES and a message. */
int s3_source_checked(bool well_formed, const char *source, struct error *err);

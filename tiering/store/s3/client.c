#include "client.h"

#include "base/clock.h"
#include "base/scope.h"
#include "explain.h"

#include <string.h>

#define ATTEMPTS_MAX 6
#define RETRY_SPAN_NS (3 * NS_PER_S)
#define THROTTLED_SPAN_NS (60 * NS_PER_S)
#define BACKOFF_FIRST_MS 50
#define BACKOFF_MS_MAX 20000
#define BACKOFF_STEP_MS 20
/* A read soon swaps a silent connection for a new one, and is patient with that: the server may be slow. */
#define STALL_FIRST_READ_NS (3 * NS_PER_S)
#define STALL_NS (20 * NS_PER_S)
#define STALL_SLOW_NS (300 * NS_PER_S)
#define SUM_STEP_BYTES ((size_t)1 << 30) /* GLib counts in 32 bits. */
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* One try at a call. */
struct attempt {
	struct s3_keys keys;
	char region[S3_REGION_BYTES];
	int64_t stall_ns;
	bool as_stored; /* Ask the server not to decompress the object. */
	int64_t sent_ns;
};

int s3_client_open(struct s3_client *client, struct store *store, const struct config_cold *cold,
		   struct error *err)
{
	client->store = store;
	pthread_mutex_init(&client->lock, NULL);
	throttle_init(&client->throttle, store->parallelism);
	TRY(s3_settings_load(cold, &client->settings, err));
	client->http = http_new(client->settings.ca_path, &store->stopping);
	if (!cold->anonymous)
		client->credentials = s3_credentials_new(
			&(struct s3_sources){&client->settings, client->http, &store->stopping});
	return 0;
}

void s3_client_close(struct s3_client *client)
{
	g_clear_pointer(&client->credentials, s3_credentials_free);
	g_clear_pointer(&client->http, http_free);
	s3_settings_clear(&client->settings);
}

void s3_call_header(struct s3_call *call, const char *format, ...)
{
	if (!call->headers)
		call->headers = g_ptr_array_new_with_free_func(g_free);
	va_list args;
	va_start(args, format);
	g_ptr_array_add(call->headers, g_strdup_vprintf(format, args));
	va_end(args);
}

void s3_call_body(struct s3_call *call, const void *body, size_t bytes)
{
	call->body = (struct http_body){body, bytes};
	/* In FIPS mode, libcrypto has no MD5. */
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
	for (size_t done_bytes = 0; done_bytes < bytes; done_bytes += SUM_STEP_BYTES)
		g_checksum_update(sum, (const guchar *)body + done_bytes,
				  (gssize)MIN(bytes - done_bytes, SUM_STEP_BYTES));
	guint8 digest[16];
	gsize digest_bytes = sizeof(digest);
	g_checksum_get_digest(sum, digest, &digest_bytes);
	g_autofree char *text = g_base64_encode(digest, digest_bytes);
	s3_call_header(call, "content-md5:%s", text);
}

void s3_call_clear(struct s3_call *call)
{
	g_clear_pointer(&call->headers, g_ptr_array_unref);
	g_clear_pointer(&call->xml, xml_free);
	http_reply_clear(&call->reply);
}

/* Some servers quote the request in their refusal. */
static void client_hide_secrets(const struct s3_keys *keys, struct xml *root)
{
	for (struct xml *field = root ? root->first : NULL; field; field = field->next) {
		if (!xml_is(field, "Message"))
			continue;
		if (keys->token)
			g_string_replace(field->text, keys->token, "[hidden]", 0);
		if (keys->secret)
			g_string_replace(field->text, keys->secret, "[hidden]", 0);
	}
}

bool s3_client_encrypts(const struct s3_client *client)
{
	return client->settings.cold->sse || client->settings.cold->sse_kms_key_id;
}

static void client_add_settings(const struct s3_client *client, const struct s3_call *call,
				GPtrArray *headers)
{
	const struct config_cold *cold = client->settings.cold;
	if (cold->requester_pays)
		http_add_header(headers, "x-amz-request-payer:requester");
	bool creates = call->query ? g_str_equal(call->query, "uploads=") : g_str_equal(call->method, "PUT");
	if (!creates || !s3_client_encrypts(client))
		return;
	const char *mode = !cold->sse ? "aws:kms" : g_str_equal(cold->sse, "aes256") ? "AES256" : cold->sse;
	http_add_header(headers, S3_SSE ":%s", mode);
	if (cold->sse_kms_key_id)
		http_add_header(headers, S3_SSE_KEY ":%s", cold->sse_kms_key_id);
}

static int client_exchange(struct s3_client *client, struct s3_call *call, struct attempt *attempt,
			   struct error *err)
{
	const struct s3_settings *settings = &client->settings;
	g_autofree char *authority = NULL, *base = NULL;
	s3_settings_locate(settings, attempt->region, &authority, &base);
	g_autofree char *key = call->key ? sigv4_encode(call->key->str, call->key->len, true) : NULL;
	g_autofree char *path =
		key || settings->virtual_host ? g_strconcat(base, "/", key, NULL) : g_strdup(base);
	g_autofree char *url =
		g_strconcat(settings->endpoint.scheme ? settings->endpoint.scheme : "https", "://", authority,
			    path, call->query ? "?" : NULL, call->query, NULL);

	g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; call->headers && i < call->headers->len; i++)
		g_ptr_array_add(headers, g_strdup(call->headers->pdata[i]));
	http_add_header(headers, "host:%s", authority);
	client_add_settings(client, call, headers);
	struct sigv4_request signing = {
		.method = call->method,
		.path = path,
		.query = call->query ? call->query : "",
		.headers = headers,
		/* A signed Content-MD5 covers a body, which saves a second pass over it. */
		.payload_hash = call->body_hash
					?: call->body.bytes ? "UNSIGNED-PAYLOAD"
							    : EMPTY_SHA256,
		.region = attempt->region,
		.service = "s3",
	};
	if (attempt->keys.id)
		s3_keys_sign(&attempt->keys, signing);
	/* Not signed, as GCS rewrites it. */
	if (attempt->as_stored)
		http_add_header(headers, "accept-encoding:gzip");

	struct http_request request = {.method = call->method,
				       .url = url,
				       .headers = headers,
				       .body = call->body,
				       .into = call->into,
				       .into_bytes = call->into_bytes,
				       .stall_ns = attempt->stall_ns};
	client->store->requests++;
	attempt->sent_ns = clock_steady_ns();
	int r = http_send(client->http, &request, &call->reply, err);
	int64_t date_s = http_parse_date(http_header(&call->reply, "date"));
	meter_note_exchange(&client->store->meter, call->method, call->key, date_s);
	if (call->reply.status && call->reply.status < 500)
		client->store->meter.unanswered = 0;
	else if (call->reply.status || r == -EHOSTUNREACH)
		client->store->meter.unanswered++;
	if (date_s >= 0)
		client->date_s = date_s;
	if (g_str_has_prefix(http_header(&call->reply, "server") ?: "", "SeaweedFS"))
		client->is_seaweedfs = true;
	if (g_str_has_prefix(http_header(&call->reply, "server") ?: "", "MinIO"))
		client->is_minio = true;
	if (http_header(&call->reply, S3_SSE))
		client->encryption_seen = true;
	if (r == -EHOSTUNREACH && call->reply.into_bytes)
		return 0;
	if (r == -EHOSTUNREACH)
		return error_set(err, r, "cannot reach %s: %s", authority, err->text);
	TRY(r);
	g_clear_pointer(&call->xml, xml_free);
	call->xml = call->reply.body->len ? xml_parse(call->reply.body->str, call->reply.body->len) : NULL;
	client_hide_secrets(&attempt->keys, call->xml);
	return 0;
}

/* A refused HEAD has no body to say why, so it borrows the refusal of a one-byte GET. */
static int client_ask_why(struct s3_client *client, struct s3_call *head, struct attempt *attempt,
			  struct error *err)
{
	char byte;
	AUTO_CALL struct s3_call get = {.method = "GET", .key = head->key, .into = &byte, .into_bytes = 1};
	s3_call_header(&get, "range:bytes=0-0");
	TRY(client_exchange(client, &get, attempt, err));
	if (get.reply.status / 100 == 2 || get.reply.status == 416)
		return error_set(err, -EHOSTUNREACH, "the server refused a HEAD (HTTP %ld) but not a GET",
				 head->reply.status);
	http_reply_clear(&head->reply);
	head->reply = get.reply;
	head->xml = g_steal_pointer(&get.xml);
	get.reply = (struct http_reply){0};
	return 0;
}

/* Returns -EAGAIN if something was learned that makes another try worthwhile. */
static int client_judge(struct s3_client *client, const struct s3_call *call, const struct attempt *attempt,
			struct error *err)
{
	const struct xml *failure = xml_is(call->xml, "Error") ? call->xml : NULL;
	if (call->reply.status / 100 == 2 && !failure) {
		if (call->root && !xml_is(call->xml, call->root))
			return error_set(err, call->slow ? -EHOSTUNREACH : -EBADMSG,
					 "the reply is not a whole %s; check that the endpoint is S3",
					 call->root);
		client->bucket_seen = true;
		return 0;
	}

	const char *region = s3_named_region(&call->reply, failure);
	if (region && strcmp(region, attempt->region) != 0) {
		if (client->settings.cold->region)
			return error_set(err, -ENXIO,
					 "the bucket is in region %s, not %s; correct region in [cold]",
					 region, attempt->region);
		LOCKED(&client->lock);
		g_strlcpy(client->region, region, sizeof(client->region));
		return error_set(err, -EAGAIN,
				 "the server keeps naming another region; set region in [cold]");
	}
	int r = s3_explain(&call->reply, failure, err);
	if (r == -ENOENT) {
		client->bucket_seen = true;
		client->is_r2 =
			!http_header(&call->reply, "x-amz-request-id") && http_header(&call->reply, "cf-ray");
	}
	if (r == -ENXIO && client->credentials && s3_keys_were_refused(failure)) {
		s3_credentials_doubt(client->credentials);
		AUTO(s3_keys_clear) struct s3_keys fresh = {0};
		if (s3_credentials_get(client->credentials, &fresh, NULL) == 0 &&
		    (g_strcmp0(fresh.secret, attempt->keys.secret) != 0 ||
		     g_strcmp0(fresh.token, attempt->keys.token) != 0))
			return -EAGAIN;
	}
	return r;
}

/* GCS and R2 decompress an object that was stored with Content-Encoding: gzip. */
static bool client_was_transcoded(const struct s3_call *call)
{
	const struct http_reply *reply = &call->reply;
	if (!call->key || call->query || reply->status != 200 || http_header(reply, "content-encoding") ||
	    !(call->into || g_str_equal(call->method, "HEAD")))
		return false;
	return !http_header(reply, "content-length") ||
	       g_strcmp0(http_header(reply, "x-goog-stored-content-encoding"), "gzip") == 0;
}

static int client_ask(struct s3_client *client, struct s3_call *call, struct attempt *attempt,
		      struct error *err)
{
	TRY(client_exchange(client, call, attempt, err));
	if (client_was_transcoded(call)) {
		attempt->as_stored = true;
		TRY(client_exchange(client, call, attempt, err));
		/* A proxy that compresses on the way marks the ETag as weak (I5). */
		if (call->reply.status / 100 == 2 &&
		    (client_was_transcoded(call) ||
		     g_str_has_prefix(http_header(&call->reply, "etag") ?: "", "W/")))
			return error_set(
				err, -EIO,
				"the server does not send the object as it is stored; check any proxy");
	}
	bool head = g_str_equal(call->method, "HEAD");
	long status = call->reply.status;
	/* A bare 404 may be about the bucket, or come from a load balancer that has lost its servers (I5). */
	if (head && status == 404 && client->bucket_seen &&
	    http_header(&call->reply, client->is_r2 ? "cf-ray" : "x-amz-request-id"))
		return error_set(err, -ENOENT, "it does not exist");
	if (head && status >= 300 && status < 500 && status != 429)
		TRY(client_ask_why(client, call, attempt, err));
	return client_judge(client, call, attempt, err);
}

static int64_t client_stall_ns(const struct s3_call *call, bool first)
{
	/* A busy server, or many delete markers, can make any listing slow. Asking again and again does not
	 * help. */
	if (call->slow || (call->listed && !first))
		return STALL_SLOW_NS;
	bool reads = g_str_equal(call->method, "HEAD") || g_str_equal(call->method, "GET");
	return first && reads && !call->long_listing ? STALL_FIRST_READ_NS : STALL_NS;
}

/* *ret_sent_ns is when the last request went out. */
static int client_attempt(struct s3_client *client, struct s3_call *call, bool first, int64_t *ret_sent_ns,
			  struct error *err)
{
	g_clear_pointer(&call->xml, xml_free);
	http_reply_clear(&call->reply);
	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	int r = client->credentials ? s3_credentials_get(client->credentials, &keys, err) : 0;
	if (r < 0)
		return r == -EACCES ? -ENXIO : r;
	struct attempt attempt = {.keys = keys, .stall_ns = client_stall_ns(call, first)};
	{
		LOCKED(&client->lock);
		const char *region = *client->region ? client->region
				     : *keys.region  ? keys.region
						     : client->settings.region;
		g_strlcpy(attempt.region, region, sizeof(attempt.region));
	}
	r = client_ask(client, call, &attempt, err);
	*ret_sent_ns = attempt.sent_ns;
	return r;
}

/* A call that rests on a check must not wait after it, so the requests of `prepare` share the call's turn. */
static _Thread_local bool has_turn;

/* A call that may take minutes would keep its turn from many, and takes none. */
static bool client_take_turn(struct s3_client *client, const struct s3_call *call, bool first)
{
	if (has_turn || call->brief || client_stall_ns(call, first) == STALL_SLOW_NS)
		return false;
	throttle_enter(&client->throttle, &client->store->stopping);
	return has_turn = true;
}

static void client_give_turn(struct s3_client *client)
{
	has_turn = false;
	throttle_leave(&client->throttle);
}

static void client_back_off(const struct s3_client *client, unsigned failures, int64_t until_ns)
{
	int pause_ms = g_random_int_range(0, MIN(BACKOFF_FIRST_MS << MIN(failures - 1, 16), BACKOFF_MS_MAX));
	until_ns = MIN(until_ns, clock_steady_ns() + pause_ms * NS_PER_MS);
	for (int64_t left_ns; (left_ns = until_ns - clock_steady_ns()) > 0 && !client->store->stopping;)
		g_usleep(MIN(left_ns, BACKOFF_STEP_MS * NS_PER_MS) / 1000);
}

int s3_call_run(struct s3_client *client, struct s3_call *call, struct error *err)
{
	struct error cause;
	int64_t throttled_span_ns = call->brief || has_turn ? RETRY_SPAN_NS
							    : CLAMP(client->settings.cold->outage_ns / 2,
								    RETRY_SPAN_NS, THROTTLED_SPAN_NS);
	int64_t failed_ns = 0, throttled_ns = 0; /* When each first happened. */
	unsigned failures = 0, throttles = 0;
	for (bool prepare = true;;) {
		bool took_turn = client_take_turn(client, call, !failures);
		int unprepared = prepare && call->prepare ? call->prepare(call->prepare_arg, err) : 0;
		int64_t sent_ns = 0;
		int r = unprepared ?: client_attempt(client, call, !failures, &sent_ns, &cause);
		if (took_turn)
			client_give_turn(client);
		TRY(unprepared);
		if (r == 0 || r == -ENOENT)
			throttle_note_success(&client->throttle);
		if (r == 0)
			return 0;

		bool throttled = r == -EHOSTUNREACH && s3_is_throttling(&call->reply, call->xml);
		int64_t now_ns = clock_steady_ns(), deadline_ns;
		if (throttled) {
			throttle_note_refusal(&client->throttle, sent_ns, throttles++);
			throttled_ns = throttled_ns ?: now_ns;
			deadline_ns = throttled_ns + throttled_span_ns;
		} else {
			failures++;
			failed_ns = failed_ns ?: now_ns;
			deadline_ns = failed_ns + RETRY_SPAN_NS;
		}
		bool passing = r == -EHOSTUNREACH || r == -EAGAIN || r == -EBADMSG;
		if (!passing || failures == ATTEMPTS_MAX || now_ns >= deadline_ns)
			return s3_fail(client, call->key ?: call->listed, err,
				       r == -EAGAIN || r == -EBADMSG ? -EIO : r, "%s", cause.text);
		call->repeated |= !throttled && r != -EAGAIN;
		client_back_off(client, throttled ? throttles + 1 : failures, deadline_ns);
		prepare = throttled;
	}
}

bool s3_call_is_unsupported(const struct s3_call *call, int result)
{
	long status = call->reply.status;
	return result == -EIO &&
	       (status == 501 || ((status == 400 || status == 405) && xml_is(call->xml, "Error")));
}

int s3_fail(const struct s3_client *client, const GString *key, struct error *err, int code,
	    const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	if (!key)
		return error_set(err, code, "%s: %s", client->store->name, text);
	return error_set(err, code, "s3://%s/%s: %s", client->settings.bucket, key->str, text);
}

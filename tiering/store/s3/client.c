#include "client.h"

#include "base/clock.h"
#include "base/scope.h"
#include "explain.h"

#include <openssl/evp.h>
#include <string.h>

#define ATTEMPTS_MAX 6
#define RETRY_SPAN_NS (3 * NS_PER_S)
#define BACKOFF_FIRST_MS 50
#define BACKOFF_STEP_MS 20
/* A read soon swaps a silent connection for a new one, and is patient with that: the server may be slow. */
#define STALL_FIRST_READ_NS (3 * NS_PER_S)
#define STALL_NS (20 * NS_PER_S)
#define STALL_SLOW_NS (300 * NS_PER_S)
#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* One try at a call. */
struct attempt {
	struct s3_keys keys;
	char region[S3_REGION_BYTES];
	int64_t stall_ns;
};

int s3_client_open(struct s3_client *client, struct store *store, const struct config_cold *cold,
		   struct error *err)
{
	client->store = store;
	pthread_mutex_init(&client->lock, NULL);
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
	call->body = body;
	call->body_bytes = bytes;
	unsigned char digest[EVP_MAX_MD_SIZE];
	unsigned digest_bytes = 0;
	if (!EVP_Digest(body, bytes, digest, &digest_bytes, EVP_md5(), NULL))
		g_error("libcrypto offers no MD5, which S3 uploads need");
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

static int client_exchange(struct s3_client *client, struct s3_call *call, const struct attempt *attempt,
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
		/* The signed Content-MD5 covers a body, which saves a second pass over it. */
		.payload_hash = call->body_bytes ? "UNSIGNED-PAYLOAD" : EMPTY_SHA256,
		.region = attempt->region,
		.service = "s3",
	};
	if (attempt->keys.id)
		s3_keys_sign(&attempt->keys, signing);

	struct http_request request = {.method = call->method,
				       .url = url,
				       .headers = headers,
				       .body = call->body,
				       .body_bytes = call->body_bytes,
				       .into = call->into,
				       .into_bytes = call->into_bytes,
				       .stall_ns = attempt->stall_ns};
	client->store->requests++;
	int r = http_send(client->http, &request, &call->reply, err);
	meter_note_exchange(&client->store->meter, call->method, call->key,
			    http_parse_date(http_header(&call->reply, "date")));
	if (r == -EHOSTUNREACH && call->reply.into_bytes)
		return 0;
	if (r == -EHOSTUNREACH)
		return error_set(err, r, "cannot reach %s: %s", authority, err->text);
	TRY(r);
	call->xml = call->reply.body->len ? xml_parse(call->reply.body->str, call->reply.body->len) : NULL;
	client_hide_secrets(&attempt->keys, call->xml);
	return 0;
}

/* A refused HEAD has no body to say why, so it borrows the refusal of a one-byte GET. */
static int client_ask_why(struct s3_client *client, struct s3_call *head, const struct attempt *attempt,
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
	if (r == -ENOENT)
		client->bucket_seen = true;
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

static int client_attempt(struct s3_client *client, struct s3_call *call, bool first, struct error *err)
{
	g_clear_pointer(&call->xml, xml_free);
	bool head = g_str_equal(call->method, "HEAD");
	struct attempt attempt = {.stall_ns = call->slow ? STALL_SLOW_NS : STALL_NS};
	/* A busy server can take long over a full page, and asking again and again only keeps it busy. */
	if (call->long_listing)
		attempt.stall_ns = first ? STALL_NS : STALL_SLOW_NS;
	else if (first && (head || g_str_equal(call->method, "GET")))
		attempt.stall_ns = STALL_FIRST_READ_NS;
	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	int r = client->credentials ? s3_credentials_get(client->credentials, &keys, err) : 0;
	if (r < 0)
		return r == -EACCES ? -ENXIO : r;
	attempt.keys = keys;
	{
		LOCKED(&client->lock);
		const char *region = *client->region ? client->region
				     : *keys.region  ? keys.region
						     : client->settings.region;
		g_strlcpy(attempt.region, region, sizeof(attempt.region));
	}

	TRY(client_exchange(client, call, &attempt, err));
	long status = call->reply.status;
	/* A bare 404 may be about the bucket, or come from a load balancer that has lost its servers (I5). */
	if (head && status == 404 && client->bucket_seen && http_header(&call->reply, "x-amz-request-id"))
		return error_set(err, -ENOENT, "it does not exist");
	if (head && status >= 300 && status < 500)
		TRY(client_ask_why(client, call, &attempt, err));
	return client_judge(client, call, &attempt, err);
}

static void client_back_off(const struct s3_client *client, unsigned failures)
{
	int left_ms = g_random_int_range(0, BACKOFF_FIRST_MS << (failures - 1));
	for (; left_ms > 0 && !client->store->stopping; left_ms -= BACKOFF_STEP_MS)
		g_usleep(MIN(left_ms, BACKOFF_STEP_MS) * G_TIME_SPAN_MILLISECOND);
}

int s3_call_run(struct s3_client *client, struct s3_call *call, struct error *err)
{
	struct error cause;
	int64_t deadline_ns = 0;
	for (unsigned attempts = 1;; attempts++) {
		int r = client_attempt(client, call, attempts == 1, &cause);
		if (r == 0)
			return 0;
		if (attempts == 1)
			deadline_ns = clock_steady_ns() + RETRY_SPAN_NS;
		bool passing = r == -EHOSTUNREACH || r == -EAGAIN || r == -EBADMSG;
		if (!passing || attempts == ATTEMPTS_MAX || clock_steady_ns() > deadline_ns)
			return s3_fail(client, call->key ?: call->listed, err,
				       r == -EAGAIN || r == -EBADMSG ? -EIO : r, "%s", cause.text);
		client_back_off(client, attempts);
	}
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

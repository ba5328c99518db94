#include "http.h"

#include "base/clock.h"
#include "base/scope.h"
#include "store/transfer.h"

#include <curl/curl.h>
#include <signal.h>
#include <string.h>

#define CONNECT_LIMIT_MS 4000L
#define POLL_MS 100
#define DNS_CACHE_S 5L
#define IDLE_MAX 128
#define SOCKET_STEP_BYTES (128L << 10)
/* A page of 1,000 keys of 1,024 bytes, each byte percent-encoded, is a little over 3 MB. */
#define REPLY_BYTES_MAX (8 << 20)
/* From here on, hearing a refusal before sending the body is worth a round trip. */
#define EXPECT_BYTES_MIN (1 << 20)

/* The multi handle holds the socket, and lets us wake to look at `stopping`. */
struct connection {
	CURLM *multi;
	CURL *easy;
};

struct http {
	char *ca_path;
	const atomic_bool *stopping;
	pthread_mutex_t lock;
	GQueue idle;
};

struct exchange {
	const struct http_request *request;
	struct http_reply *reply;
	CURL *easy;
	size_t sent_bytes;
	int64_t moved_ns;
	bool filled;
	char detail[CURL_ERROR_SIZE];
};

static void http_setup(void)
{
	signal(SIGPIPE, SIG_IGN); /* TLS writes to a closed socket raise it. */
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

static void http_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, http_setup);
}

/* libcurl knows only the place of the distribution that built it, which is Debian for the tarball. */
static const char *http_find_system_ca(void)
{
	static const char *const others[] = {"/etc/ssl/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
	if (access("/etc/ssl/certs/ca-certificates.crt", R_OK) == 0)
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
		if (access(others[i], R_OK) == 0)
			return others[i];
	return NULL;
}

struct http *http_new(const char *ca_path, const atomic_bool *stopping)
{
	http_prepare();
	struct http *http = g_new(struct http, 1);
	*http = (struct http){.ca_path = g_strdup(ca_path ?: http_find_system_ca()), .stopping = stopping};
	pthread_mutex_init(&http->lock, NULL);
	return http;
}

static void connection_free(void *data)
{
	struct connection *connection = data;
	curl_easy_cleanup(connection->easy);
	curl_multi_cleanup(connection->multi);
	g_free(connection);
}

void http_free(struct http *http)
{
	g_queue_clear_full(&http->idle, connection_free);
	g_free(http->ca_path);
	g_free(http);
}

static struct connection *connection_take(struct http *http)
{
	LOCKED(&http->lock);
	struct connection *connection = g_queue_pop_head(&http->idle);
	if (!connection) {
		connection = g_new(struct connection, 1);
		*connection = (struct connection){curl_multi_init(), curl_easy_init()};
	}
	return connection;
}

static void connection_give(struct http *http, struct connection *connection)
{
	curl_easy_reset(connection->easy);
	LOCKED(&http->lock);
	g_queue_push_head(&http->idle, connection);
	if (http->idle.length > IDLE_MAX)
		connection_free(g_queue_pop_tail(&http->idle));
}

static size_t exchange_on_header(char *line, size_t one, size_t bytes, void *arg)
{
	struct exchange *exchange = arg;
	exchange->moved_ns = clock_steady_ns();
	curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &exchange->reply->status);
	const char *colon = memchr(line, ':', bytes);
	if (colon) {
		char *value = g_strndup(colon + 1, line + bytes - colon - 1);
		g_hash_table_insert(exchange->reply->headers, g_ascii_strdown(line, colon - line),
				    g_strstrip(value));
	}
	return bytes;
}

static size_t exchange_on_body(char *data, size_t one, size_t bytes, void *arg)
{
	struct exchange *exchange = arg;
	const struct http_request *request = exchange->request;
	struct http_reply *reply = exchange->reply;
	exchange->moved_ns = clock_steady_ns();
	if (request->into && reply->status / 100 == 2) {
		size_t taken_bytes = MIN(bytes, request->into_bytes - reply->into_bytes);
		memcpy(request->into + reply->into_bytes, data, taken_bytes);
		reply->into_bytes += taken_bytes;
		exchange->filled = taken_bytes < bytes;
		return taken_bytes;
	}
	if (reply->body->len + bytes > REPLY_BYTES_MAX)
		return 0;
	g_string_append_len(reply->body, data, (gssize)bytes);
	return bytes;
}

static size_t exchange_on_send(char *data, size_t size, size_t count, void *arg)
{
	struct exchange *exchange = arg;
	const struct http_body *body = &exchange->request->body;
	size_t bytes = MIN(size * count, body->bytes - exchange->sent_bytes);
	if (body->data)
		memcpy(data, (const char *)body->data + exchange->sent_bytes, bytes);
	else if (bytes && transfer_read(body->fd, data, bytes, body->offset_bytes + exchange->sent_bytes) < 0)
		return CURL_READFUNC_ABORT;
	exchange->sent_bytes += bytes;
	exchange->moved_ns = clock_steady_ns();
	return bytes;
}

/* libcurl starts over when it finds that an idle connection has died. */
static int exchange_on_rewind(void *arg, curl_off_t offset_bytes, int origin)
{
	struct exchange *exchange = arg;
	exchange->sent_bytes = offset_bytes;
	return CURL_SEEKFUNC_OK;
}

static void exchange_configure(struct exchange *exchange, const struct http *http)
{
	const struct http_request *request = exchange->request;
	CURL *easy = exchange->easy;
	curl_easy_setopt(easy, CURLOPT_URL, request->url);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "tierfs/" TIERFS_VERSION);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_LIMIT_MS);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	/* A service has many addresses, each with a limit of its own. */
	curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
	curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, DNS_CACHE_S);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, SOCKET_STEP_BYTES);
	curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, exchange_on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, exchange_on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
	if (http->ca_path) {
		curl_easy_setopt(easy, CURLOPT_CAINFO, http->ca_path);
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
	if (request->direct)
		curl_easy_setopt(easy, CURLOPT_PROXY, "");
	if (g_str_equal(request->method, "HEAD"))
		curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
	if (g_str_equal(request->method, "PUT") || g_str_equal(request->method, "POST")) {
		curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
		curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, SOCKET_STEP_BYTES);
		curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body.bytes);
		curl_easy_setopt(easy, CURLOPT_READFUNCTION, exchange_on_send);
		curl_easy_setopt(easy, CURLOPT_READDATA, exchange);
		curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, exchange_on_rewind);
		curl_easy_setopt(easy, CURLOPT_SEEKDATA, exchange);
	}
}

/* libcurl's own detail is shown only for certificates, as elsewhere it may quote a proxy's password. */
static int exchange_explain(const struct exchange *exchange, CURLcode code, struct error *err)
{
	long os_errno = 0;
	switch (code) {
	case CURLE_OK:
		return 0;
	case CURLE_WRITE_ERROR:
		return exchange->filled ? 0 : error_set(err, -EIO, "the reply is too large to be from S3");
	case CURLE_ABORTED_BY_CALLBACK:
		return error_set(err, -ENODATA, "the file to send cannot be read");
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return error_set(err, -ENXIO, "%s; set ca_file in [cold] to the server's CA certificate",
				 exchange->detail);
	case CURLE_COULDNT_CONNECT:
		curl_easy_getinfo(exchange->easy, CURLINFO_OS_ERRNO, &os_errno);
		return error_set(err, -EHOSTUNREACH, "%s",
				 os_errno ? g_strerror((int)os_errno) : curl_easy_strerror(code));
	default:
		return error_set(err, -EHOSTUNREACH, "%s", curl_easy_strerror(code));
	}
}

static int exchange_run(struct exchange *exchange, const struct http *http, CURLM *multi, struct error *err)
{
	while (!*http->stopping) {
		int count = 0;
		CURLMcode code = curl_multi_perform(multi, &count);
		if (code != CURLM_OK)
			return error_set(err, -EIO, "%s", curl_multi_strerror(code));
		const CURLMsg *done = curl_multi_info_read(multi, &count);
		if (done)
			return exchange_explain(exchange, done->data.result, err);
		if (clock_steady_ns() - exchange->moved_ns > exchange->request->stall_ns)
			return error_set(err, -EHOSTUNREACH, "no answer for %d s",
					 (int)(exchange->request->stall_ns / NS_PER_S));
		curl_multi_poll(multi, NULL, 0, POLL_MS, NULL);
	}
	return error_set(err, -ECANCELED, "tierfs is stopping");
}

int http_send(struct http *http, const struct http_request *request, struct http_reply *reply,
	      struct error *err)
{
	http_reply_clear(reply);
	reply->headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	reply->body = g_string_new(NULL);

	struct curl_slist *headers = curl_slist_append(
		NULL, request->body.bytes < EXPECT_BYTES_MIN ? "Expect:" : "Expect: 100-continue");
	for (unsigned i = 0; request->headers && i < request->headers->len; i++)
		headers = curl_slist_append(headers, request->headers->pdata[i]);

	struct connection *connection = connection_take(http);
	struct exchange exchange = {
		.request = request, .reply = reply, .easy = connection->easy, .moved_ns = clock_steady_ns()};
	exchange_configure(&exchange, http);
	curl_easy_setopt(connection->easy, CURLOPT_HTTPHEADER, headers);
	curl_multi_add_handle(connection->multi, connection->easy);
	int r = exchange_run(&exchange, http, connection->multi, err);
	curl_multi_remove_handle(connection->multi, connection->easy);
	/* The next try should reach another of the service's machines. */
	if (r < 0 || reply->status >= 500)
		connection_free(connection);
	else
		connection_give(http, connection);
	curl_slist_free_all(headers);
	return r;
}

void http_reply_clear(struct http_reply *reply)
{
	if (reply->headers)
		g_hash_table_unref(reply->headers);
	if (reply->body)
		g_string_free(reply->body, TRUE);
	*reply = (struct http_reply){0};
}

const char *http_header(const struct http_reply *reply, const char *name)
{
	return reply->headers ? g_hash_table_lookup(reply->headers, name) : NULL;
}

void http_add_header(GPtrArray *headers, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_ptr_array_add(headers, g_strdup_vprintf(format, args));
	va_end(args);
}

bool http_is_plain(const char *text)
{
	while (g_ascii_isprint(*text))
		text++;
	return !*text;
}

int64_t http_parse_date(const char *date)
{
	return date ? curl_getdate(date, NULL) : -1;
}

static char *http_url_part(CURLU *url, CURLUPart which)
{
	char *part = NULL;
	curl_url_get(url, which, &part, 0);
	char *copy = g_strdup(part);
	curl_free(part);
	return copy;
}

bool http_url_parse(const char *text, struct http_url *ret)
{
	http_prepare();
	CURLU *url = curl_url();
	bool parsed = curl_url_set(url, CURLUPART_URL, text, CURLU_DISALLOW_USER) == CURLUE_OK;
	g_autofree char *port = http_url_part(url, CURLUPART_PORT);
	ret->scheme = http_url_part(url, CURLUPART_SCHEME);
	ret->host = http_url_part(url, CURLUPART_HOST);
	ret->path = http_url_part(url, CURLUPART_PATH);
	curl_url_cleanup(url);
	if (!parsed || !ret->host || (strcmp(ret->scheme, "http") != 0 && strcmp(ret->scheme, "https") != 0))
		return false;

	ret->authority = g_strjoin(":", ret->host, port, NULL);
	while (g_str_has_suffix(ret->path, "/"))
		ret->path[strlen(ret->path) - 1] = '\0';
	return true;
}

void http_url_clear(struct http_url *url)
{
	g_free(url->scheme);
	g_free(url->host);
	g_free(url->authority);
	g_free(url->path);
	*url = (struct http_url){0};
}

#include "source_request.h"

#include "base/clock.h"
#include "xml.h"

#define STALL_NS (5 * NS_PER_S)

int s3_source_ask(const struct s3_sources *sources, const char *source, struct http_request *request,
		  struct http_reply *reply, struct error *err)
{
	struct error cause;
	request->stall_ns = request->stall_ns ?: STALL_NS;
	int r = http_send(sources->http, request, reply, &cause);
	if (r < 0)
		return error_set(err, r, "cannot get credentials from %s: %s", source, cause.text);
	if (reply->status == 200)
		return 0;

	/* Only the code is shown, since the rest of a refusal may quote the token. */
	g_autoptr(xml) root = xml_parse(reply->body->str, reply->body->len);
	const char *code = xml_text(xml_child(root, "Error"), "Code");
	bool passing = reply->status >= 500 || reply->status == 429 || g_strcmp0(code, "Throttling") == 0 ||
		       g_strcmp0(code, "IDPCommunicationError") == 0;
	return error_set(err, passing ? -EHOSTUNREACH : -EACCES,
			 "%s gave no credentials (HTTP %ld%s%.40s); check the role and its token", source,
			 reply->status, code ? " " : "", code ? code : "");
}

int s3_source_checked(bool well_formed, const char *source, struct error *err)
{
	return well_formed ? 0
			   : error_set(err, -EACCES, "the credentials from %s are incomplete or malformed",
				       source);
}

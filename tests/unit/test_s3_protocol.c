/* Signatures, listings, error replies and aliases. */
#include "scratch.h"

#include "../../tiering/store/s3/alias.h"
#include "../../tiering/store/s3/explain.h"
#include "../../tiering/store/s3/object.h"
#include "../../tiering/store/s3/page.h"
#include "../../tiering/store/s3/profile.h"
#include "../../tiering/store/s3/sources.h"
#include "base/clock.h"

#define SEED 3
#define LAST_PAGE(items) "<ListBucketResult><IsTruncated>false</IsTruncated>" items "</ListBucketResult>"
#define OBJECT(key, size, etag) "<Contents><Key>" key "</Key><Size>" size "</Size>" etag "</Contents>"
#define ETAG "<ETag>\"e\"</ETag>"

/* The examples of the Amazon S3 API reference, with its dummy secret. */
static void signatures_match_the_published_examples(void **state)
{
	static const struct {
		const char *method, *path, *query, *body, *headers[2], *signature;
	} examples[] = {
		{"GET",
		 "/test.txt",
		 "",
		 "",
		 {"range:bytes=0-9"},
		 "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"},
		{"GET",
		 "/",
		 "lifecycle=",
		 "",
		 {NULL},
		 "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
		{"GET",
		 "/",
		 "max-keys=2&prefix=J",
		 "",
		 {NULL},
		 "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"},
		{"PUT",
		 "/test$file.text",
		 "",
		 "Welcome to Amazon S3.",
		 {"x-amz-storage-class:REDUCED_REDUNDANCY", "date:Fri, 24 May 2013 00:00:00 GMT"},
		 "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
		g_autofree char *hash =
			g_compute_checksum_for_string(G_CHECKSUM_SHA256, examples[i].body, -1);
		g_autofree char *path = sigv4_encode(examples[i].path, strlen(examples[i].path), true);
		g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
		http_add_header(headers, "x-amz-date:20130524T000000Z");
		http_add_header(headers, "x-amz-content-sha256:%s", hash);
		http_add_header(headers, "host:examplebucket.s3.amazonaws.com");
		for (size_t n = 0; n < 2 && examples[i].headers[n]; n++)
			http_add_header(headers, "%s", examples[i].headers[n]);
		struct sigv4_request request = {
			examples[i].method, path, examples[i].query, headers, hash, "20130524T000000Z",
			"us-east-1",        "s3"};
		g_autofree char *value =
			sigv4_authorization(&request, "ID", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
		assert_mentions(value, "AWS4-HMAC-SHA256 Credential=ID/20130524/us-east-1/s3/aws4_request, ");
		assert_string_equal(strrchr(value, '=') + 1, examples[i].signature);
	}
}

static void headers_sort_by_name_and_bytes_are_encoded_once(void **state)
{
	g_autoptr(GPtrArray) headers = g_ptr_array_new();
	g_ptr_array_add(headers, "x-amz-copy-source-range:1");
	g_ptr_array_add(headers, "x-amz-copy-source:2");
	g_autofree char *value = sigv4_authorization(
		&(struct sigv4_request){"PUT", "/", "", headers, "", "20130524T000000Z", "r", "s3"}, "i",
		"s");
	assert_mentions(value, "SignedHeaders=x-amz-copy-source;x-amz-copy-source-range,");

	const char bytes[] = "a/../ +%2F~\xc3\xa9\0*";
	g_autofree char *path = sigv4_encode(bytes, sizeof(bytes) - 1, true);
	g_autofree char *query = sigv4_encode("a/b", 3, false);
	assert_string_equal(path, "a/../%20%2B%252F~%C3%A9%00%2A");
	assert_string_equal(query, "a%2Fb");
}

static bool parse_page(const char *text, struct s3_page *page)
{
	g_autoptr(xml) root = xml_parse(text, strlen(text));
	g_autoptr(GString) prefix = g_string_new("p/");
	s3_page_clear(page);
	return root && s3_page_parse(root, prefix, page);
}

static void keys_are_decoded_only_if_the_reply_says_so(void **state)
{
	AUTO(s3_page_clear) struct s3_page page = {0};
	assert_true(parse_page(LAST_PAGE(OBJECT("p/a+%2B", "1", ETAG)), &page));
	assert_string_equal(((struct s3_item *)page.items->pdata[0])->part->str, "a+%2B");
	assert_true(parse_page(LAST_PAGE(OBJECT("p/a+%2B", "1", ETAG) "<EncodingType>url</EncodingType>"),
			       &page));
	assert_string_equal(((struct s3_item *)page.items->pdata[0])->part->str, "a +");
	assert_true(parse_page("<L><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>"
			       "<NextContinuationToken>a+%2B</NextContinuationToken></L>",
			       &page));
	assert_string_equal(page.token, "a+%2B");
}

/* As Ceph sends them, in the prefix and the token. */
static void control_characters_survive_though_xml_forbids_them(void **state)
{
	AUTO(s3_page_clear) struct s3_page page = {0};
	assert_true(parse_page(
		"<L><Prefix>&#x01;</Prefix><IsTruncated>true</IsTruncated>"
		"<NextContinuationToken>&#x1f;\xc3\xa9&#x1;&amp;#x01;&#x41;</NextContinuationToken></L>",
		&page));
	assert_string_equal(page.token, "\x1f\xc3\xa9\x01&#x01;A");
}

static void any_key_survives_a_listing(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	AUTO(s3_page_clear) struct s3_page page = {0};
	for (unsigned round = 0; round < 1000; round++) {
		g_autoptr(GString) part = g_string_new(NULL);
		for (int left = g_rand_int_range(random, 1, 300); left; left--) {
			char byte = (char)g_rand_int(random);
			g_string_append_c(part, byte == '/' ? ' ' : byte);
		}
		g_autofree char *encoded = sigv4_encode(part->str, part->len, false);
		g_autofree char *text = g_strdup_printf(
			LAST_PAGE("<EncodingType>url</EncodingType>" OBJECT("p/%s", "%u", ETAG)), encoded,
			round);
		assert_true(parse_page(text, &page));
		const struct s3_item *item = page.items->pdata[0];
		assert_true(g_string_equal(item->part, part) && item->size_bytes == round &&
			    !item->directory);
		assert_string_equal(item->version, "e");
	}
}

static void a_doubtful_page_is_refused(void **state)
{
	static const char *const pages[] = {
		"<ListBucketResult/>",
		"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
		"<!DOCTYPE a [<!ENTITY b \"c\">]>" LAST_PAGE(""),
		LAST_PAGE("") LAST_PAGE(""),
		LAST_PAGE(OBJECT("q/a", "1", ETAG)),
		LAST_PAGE(OBJECT("p/a/b", "1", ETAG)),
		LAST_PAGE(OBJECT("p/a", "-1", ETAG)),
		LAST_PAGE(OBJECT("p/a", "9223372036854775808", ETAG)),
		LAST_PAGE(OBJECT("p/a", "1", "")),
		LAST_PAGE("<CommonPrefixes><Prefix>p/a</Prefix></CommonPrefixes>"),
		LAST_PAGE("<EncodingType>url</EncodingType>" OBJECT("p/%4", "1", ETAG)),
	};
	AUTO(s3_page_clear) struct s3_page page = {0};
	for (size_t i = 0; i < G_N_ELEMENTS(pages); i++)
		if (parse_page(pages[i], &page))
			fail_msg("accepted %s", pages[i]);
}

static void each_refusal_has_its_own_message(void **state)
{
	static const struct {
		long status;
		const char *code;
		int result;
		const char *words;
	} refusals[] = {
		{403, "InvalidObjectState", -ENODATA, "archived"},
		{403, "AccessDenied", -EACCES, "denied"},
		{403, "SignatureDoesNotMatch", -ENXIO, "refused the credentials"},
		{400, "ExpiredToken", -ENXIO, "renew"},
		{403, "RequestTimeTooSkewed", -ENXIO, "clock"},
		{404, "NoSuchBucket", -ENXIO, "no such bucket"},
		{404, "NoSuchKey", -ENOENT, "does not exist"},
		{404, NULL, -EIO, "not from S3"},
		{301, "PermanentRedirect", -ENXIO, "region"},
		{412, "PreconditionFailed", -ESTALE, "changed"},
		{507, "XMinioStorageFull", -ENOSPC, "full"},
		{403, "QuotaExceeded", -ENOSPC, "full"},
		{400, "XMinioAdminBucketQuotaExceeded", -ENOSPC, "full"},
		{400, "EntityTooLarge", -EFBIG, "larger"},
		{413, NULL, -EFBIG, "larger"},
		{401, "Unauthorized", -ENXIO, "refused the credentials"},
		{403, "AccountProblem", -ENXIO, "account"},
		{403, NULL, -ENXIO, "proxy"},
		{403, "RequestLimitExceeded", -EHOSTUNREACH, "busy"},
		{400, "RequestRateLimitExceeded", -EHOSTUNREACH, "busy"},
		{200, "InternalError", -EHOSTUNREACH, "failing"},
		{400, "RequestTimeout", -EHOSTUNREACH, "RequestTimeout"},
		{429, NULL, -EHOSTUNREACH, "busy"},
		{503, "SlowDown", -EHOSTUNREACH, "busy"},
		{501, "NotImplemented", -EIO, "NotImplemented"},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(refusals); i++) {
		const char *code = refusals[i].code;
		g_autofree char *text =
			code ? g_strdup_printf("<Error><Code>%s</Code></Error>", code) : g_strdup("");
		g_autoptr(xml) failure = xml_parse(text, strlen(text));
		struct error err;
		assert_int_equal(
			s3_explain(&(struct http_reply){.status = refusals[i].status}, failure, &err),
			refusals[i].result);
		assert_mentions(err.text, refusals[i].words);
	}
}

/* Users keep these names in scripts, so they may never change. */
static void aliases_are_as_documented(void **state)
{
	g_autoptr(GString) part = g_string_new("..");
	g_autofree char *dots = alias_make("data/", part, true);
	assert_string_equal(dots, "@s3d-2235aa4f-..");
	g_autofree char *nul =
		alias_make("", g_string_append_len(g_string_assign(part, "a%"), "\0", 1), false);
	assert_string_equal(nul, "@s3f-946f6b5f-a%25%00");
	g_autofree char *xs = g_strnfill(300, 'x');
	g_autofree char *name = alias_make("", g_string_assign(part, xs), false);
	g_autofree char *expected =
		g_strconcat("@s3F-24afbc8c-0d4e2ca9e9cbced7a7a5380eb29e1a37-300-", xs + 140, NULL);
	assert_string_equal(name, expected);
}

static void an_alias_holds_only_in_its_directory(void **state)
{
	g_autoptr(GString) part = g_string_new(".");
	g_autofree char *name = alias_make("a/", part, false);
	size_t bytes;
	assert_int_equal(alias_read("a/", name, false, part, &bytes), ALIAS_WHOLE);
	assert_int_equal(alias_read("a/", name, true, part, &bytes), ALIAS_INVALID);
	assert_int_equal(alias_read("b/", name, false, part, &bytes), ALIAS_NONE);
	/* A key that is spelt like an alias needs one itself. */
	assert_true(alias_is_needed("a/", g_string_assign(part, name)));
	assert_false(alias_is_needed("b/", part));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(signatures_match_the_published_examples),
		cmocka_unit_test(headers_sort_by_name_and_bytes_are_encoded_once),
		cmocka_unit_test(keys_are_decoded_only_if_the_reply_says_so),
		cmocka_unit_test(control_characters_survive_though_xml_forbids_them),
		cmocka_unit_test(any_key_survives_a_listing),
		cmocka_unit_test(a_doubtful_page_is_refused),
		cmocka_unit_test(each_refusal_has_its_own_message),
		cmocka_unit_test(aliases_are_as_documented),
		cmocka_unit_test(an_alias_holds_only_in_its_directory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}

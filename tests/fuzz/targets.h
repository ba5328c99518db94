/* targets: each parser of outside input, with what must hold whatever it is fed, and samples that it accepts.
 *
 * A check aborts if a property fails, and returns whether the input was accepted. fuzz.c drives the checks
 * with libFuzzer, and tests/unit/test_s3_damage.c with seeded damage to the samples.
 */
#pragma once

#include "../../tiering/store/s3/alias.h"
#include "../../tiering/store/s3/explain.h"
#include "../../tiering/store/s3/object.h"
#include "../../tiering/store/s3/page.h"
#include "../../tiering/store/s3/profile.h"
#include "../../tiering/store/s3/sources.h"
#include "base/config_file.h"
#include "catalog_targets.h"

#include <limits.h>
#include <sys/mman.h>

static inline bool target_listing(const GString *input)
{
	g_autoptr(xml) root = xml_parse(input->str, input->len);
	g_autoptr(GString) prefix = g_string_new("p/");
	AUTO(s3_page_clear) struct s3_page page = {0};
	if (!root || !s3_page_parse(root, prefix, &page))
		return false;
	/* Only a page that says so is the last, and no key is passed over. */
	g_assert_true(page.token || g_strcmp0(xml_text(root, "IsTruncated"), "false") == 0);
	unsigned keys = 0;
	for (const struct xml *element = root->first; element; element = element->next)
		keys += xml_is(element, "Contents") || xml_is(element, "CommonPrefixes");
	g_assert_cmpuint(page.items->len, ==, keys);
	for (unsigned i = 0; i < page.items->len; i++) {
		const struct s3_item *item = page.items->pdata[i];
		g_assert_null(memchr(item->part->str, '/', item->part->len));
		g_assert_true(item->size_bytes <= INT64_MAX && http_is_plain(item->version));
		g_assert_true(item->directory || item->version[0] || !item->size_bytes);
	}
	return true;
}

static inline bool target_refusal(const GString *input)
{
	static const long statuses[] = {200, 301, 400, 403, 404, 409, 503};
	g_autoptr(xml) root = xml_parse(input->str, input->len);
	const char *code = xml_text(root, "Code");
	for (size_t i = 0; i < G_N_ELEMENTS(statuses); i++) {
		struct http_reply reply = {.status = statuses[i]};
		struct error err = {""};
		int r = s3_explain(&reply, root, &err);
		g_assert_true(r < 0 && err.text[0]);
		g_assert_true(r != -ENOENT || (code && g_str_has_prefix(code, "NoSuch"))); /* I5 */
		const char *region = s3_named_region(&reply, root); /* It becomes part of a host name. */
		g_assert_true(!region ||
			      (strlen(region) < S3_REGION_BYTES && !strpbrk(region, "./:@#? \r\n")));
	}
	return code;
}

static inline bool target_keys(const GString *input)
{
	AUTO(s3_keys_clear) struct s3_keys keys = {0};
	if (!s3_keys_from_json(input, true, &keys) && !s3_keys_from_json(input, false, &keys) &&
	    !s3_keys_from_sts(input, &keys)) {
		g_assert_null(keys.id);
		return false;
	}
	/* The id and the token go into headers. */
	g_assert_true(*keys.id && *keys.secret && !strpbrk(keys.id, "\r\n") && keys.expires_ns >= 0);
	g_assert_true(!keys.token || !strpbrk(keys.token, "\r\n"));
	return true;
}

static inline bool target_profile(const GString *input)
{
	g_autoptr(GHashTable) values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	struct error err = {""};
	int r = s3_profile_parse(input->str, "profile a", values, &err);
	/* Any line may be a secret, so a refusal gives its number and nothing else. */
	g_assert_true(r >= 0 || (g_str_has_prefix(err.text, "line ") &&
				 strcmp(err.text + strspn(err.text, "line 0123456789") - 1,
					"is neither [section] nor name = value") == 0));
	g_assert_true(r != 0 || g_hash_table_size(values) == 0);
	GHashTableIter each;
	g_hash_table_iter_init(&each, values);
	for (void *value; g_hash_table_iter_next(&each, NULL, &value);)
		g_assert_true(*(char *)value && !strchr(value, '\n') && strstr(input->str, value));
	return r > 0;
}

/* The input is taken as part of a key, and then as a name that somebody typed. */
static inline bool target_alias(const GString *input)
{
	if (memchr(input->str, '/', input->len) || input->len > S3_KEY_BYTES_MAX)
		return false;
	g_autoptr(GString) part = g_string_new(NULL);
	size_t bytes;
	for (int directory = 0; directory <= alias_is_needed("p/", input); directory++) {
		g_autofree char *name = alias_make("p/", input, directory);
		g_assert_true(strlen(name) <= NAME_MAX && !strchr(name, '/'));
		enum alias_kind kind = alias_read("p/", name, directory, part, &bytes);
		g_assert_true(kind == ALIAS_LONG || (kind == ALIAS_WHOLE && part->len == input->len));
		g_assert_true(bytes == input->len && memcmp(part->str, input->str, part->len) == 0);
	}
	if (!alias_is_needed("p/", input))
		g_assert_true(alias_read("p/", input->str, false, part, &bytes) == ALIAS_NONE);
	return true;
}

/* What is accepted reaches a worker unchanged. */
static inline bool target_config(const GString *input)
{
	AUTO_CLOSE int fd = memfd_create("config", MFD_CLOEXEC);
	g_assert_true(write(fd, input->str, input->len) == (ssize_t)input->len);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	struct config *config = config_new(), *copy = config_new();
	struct error err = {""};
	bool accepted = config_load(config, path, &err) == 0 && config_finish(config, &err) == 0;
	g_assert_true(accepted || err.text[0]);
	if (accepted) {
		g_auto(GStrv) sent = config_export(config);
		g_assert_cmpint(config_import(copy, sent, &err), ==, 0);
		g_assert_cmpstr(copy->cold.path, ==, config->cold.path);
		g_assert_cmpstr(copy->cold.endpoint, ==, config->cold.endpoint);
		g_assert_true(copy->memory_bytes == config->memory_bytes &&
			      copy->cold.outage_ns == config->cold.outage_ns);
	}
	config_free(config);
	config_free(copy);
	return accepted;
}

#define TARGET_SAMPLES_MAX 3

static const struct target {
	const char *name;
	bool (*check)(const GString *input);
	const char *samples[TARGET_SAMPLES_MAX];
} targets[] = {
	{"manifest", target_manifest, {SAMPLE_VERSION_HEADER SAMPLE_ENTRIES}},
	{"bundle", target_bundle, {SAMPLE_MEMBERS}},
	{"listing",
	 target_listing,
	 {"<?xml version=\"1.0\"?><ListBucketResult><IsTruncated>true</IsTruncated>"
	  "<NextContinuationToken>a+b=</NextContinuationToken><EncodingType>url</EncodingType>"
	  "<Contents><Key>p/a+b%2B%00</Key><Size>12</Size><ETag>&quot;e-2&quot;</ETag>"
	  "<LastModified>2024-01-02T03:04:05.678Z</LastModified></Contents>"
	  "<CommonPrefixes><Prefix>p/d%2F</Prefix></CommonPrefixes></ListBucketResult>",
	  "<ListBucketResult><Prefix>&#x01;</Prefix><IsTruncated>false</IsTruncated>"
	  "<Contents><Key>p/</Key><Size>0</Size></Contents></ListBucketResult>"}},
	{"refusal",
	 target_refusal,
	 {"<Error><Code>NoSuchKey</Code><Message>No %s here</Message></Error>",
	  "  <Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"}},
	{"keys",
	 target_keys,
	 {"{\"Version\": 1, \"AccessKeyId\": \"id\", \"SecretAccessKey\": \"s\\u00e9\\n\", "
	  "\"SessionToken\": \"t\", \"Expiration\": \"2030-01-02T03:04:05Z\"}",
	  "{\"AccessKeyId\": \"id\", \"SecretAccessKey\": \"secret\", \"Token\": \"t\"}",
	  "<R><AssumeRoleResult><Credentials><AccessKeyId>id</AccessKeyId>"
	  "<SecretAccessKey>s&#10;</SecretAccessKey><SessionToken>t</SessionToken>"
	  "<Expiration>2030-01-02T03:04:05.5+01:00</Expiration></Credentials></AssumeRoleResult></R>"}},
	{"profile",
	 target_profile,
	 {"[default]\nregion = x\n[profile \"a\"]\r\n; note\naws_secret_access_key = s=/+\ns3 =\n"
	  "  addressing_style = path\nregion: y\n"}},
	{"alias", target_alias, {"..", "@s3f-0123abcd-a%00%25", "caf\xc3\xa9 + 100%"}},
	{"config",
	 target_config,
	 {"[mount]\nmemory = 1.5G\n[hot]\npath = /h\ncapacity = 90%\n[cold]\npath = \"s3://b/p\" ; note\n"
	  "endpoint = http://localhost:9\noutage = 1h30m\nfile_mode = 0640\nanonymous = yes\n"}},
};

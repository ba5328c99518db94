#include "page.h"

#include "base/clock.h"
#include "sigv4.h"

#include <string.h>

#define ITEMS_MAX 1000

static void page_free_item(void *data)
{
	struct s3_item *item = data;
	g_string_free(item->part, TRUE);
	g_free(item);
}

void s3_page_clear(struct s3_page *page)
{
	g_clear_pointer(&page->items, g_ptr_array_unref);
	g_clear_pointer(&page->token, g_free);
}

static bool page_decode(const char *text, bool encoded, GString *key)
{
	if (!text || !*text)
		return false;
	if (!encoded)
		return g_string_append(key, text);
	g_autofree char *spaced = g_strdelimit(g_strdup(text), "+", ' ');
	g_autoptr(GBytes) bytes = g_uri_unescape_bytes(spaced, -1, NULL, NULL);
	return bytes &&
	       g_string_append_len(key, g_bytes_get_data(bytes, NULL), (gssize)g_bytes_get_size(bytes));
}

static bool page_read_object(const struct xml *element, struct s3_item *item)
{
	const char *size = xml_text(element, "Size"), *modified = xml_text(element, "LastModified");
	g_autoptr(GDateTime) time = modified ? g_date_time_new_from_iso8601(modified, NULL) : NULL;
	/* Whole seconds, as that is all that a HEAD gives. */
	item->mtime_ns =
		clock_from_timespec((struct timespec){.tv_sec = time ? g_date_time_to_unix(time) : 0});
	if (!size || !g_ascii_string_to_unsigned(size, 10, 0, INT64_MAX, &item->size_bytes, NULL))
		return false;
	bool marker = !item->part->len && !item->size_bytes;
	return s3_version_from_etag(xml_text(element, "ETag"), item->version) || marker;
}

static bool page_add(struct s3_page *page, const struct xml *element, const GString *prefix, bool encoded)
{
	bool object = xml_is(element, "Contents");
	struct s3_item *item = g_new0(struct s3_item, 1);
	GString *part = item->part = g_string_new(NULL);
	g_ptr_array_add(page->items, item);
	if (!page_decode(xml_text(element, object ? "Key" : "Prefix"), encoded, part) ||
	    part->len < prefix->len || memcmp(part->str, prefix->str, prefix->len) != 0)
		return false;
	g_string_erase(part, 0, (gssize)prefix->len);

	/* Some servers give a subdirectory's marker as an object. */
	item->directory = part->len && part->str[part->len - 1] == '/';
	g_string_truncate(part, part->len - item->directory);
	if (!page->deep && memchr(part->str, '/', part->len))
		return false;
	if (item->directory && object) /* Such a key can hold data. */
		item->size_bytes = g_ascii_strtoull(xml_text(element, "Size") ?: "", NULL, 10);
	return item->directory || (object && page_read_object(element, item));
}

bool s3_page_parse(const struct xml *root, const GString *prefix, struct s3_page *ret)
{
	ret->items = g_ptr_array_new_with_free_func(page_free_item);
	const char *truncated = xml_text(root, "IsTruncated"),
		   *token = xml_text(root, "NextContinuationToken");
	if (g_strcmp0(truncated, "true") == 0 && token && *token)
		ret->token = g_strdup(token);
	else if (g_strcmp0(truncated, "false") != 0)
		return false;

	bool encoded = g_strcmp0(xml_text(root, "EncodingType"), "url") == 0;
	for (const struct xml *element = root->first; element; element = element->next)
		if ((xml_is(element, "Contents") || xml_is(element, "CommonPrefixes")) &&
		    !page_add(ret, element, prefix, encoded))
			return false;
	return true;
}

int s3_page_next(struct s3 *s3, const GString *prefix, unsigned items_max, struct s3_page *page,
		 struct error *err)
{
	g_autofree char *token = g_steal_pointer(&page->token);
	s3_page_clear(page);
	g_autoptr(GString) query = g_string_new(NULL);
	if (token) {
		g_autofree char *encoded = sigv4_encode(token, strlen(token), false);
		g_string_printf(query, "continuation-token=%s&", encoded);
	}
	g_autofree char *start = sigv4_encode(prefix->str, prefix->len, false);
	g_string_append_printf(query, "%sencoding-type=url&list-type=2&max-keys=%u&prefix=%s",
			       page->deep ? "" : "delimiter=%2F&", items_max ? items_max : ITEMS_MAX, start);

	AUTO_CALL struct s3_call call = {.method = "GET",
					 .listed = prefix,
					 .long_listing = !items_max,
					 .query = query->str,
					 .root = "ListBucketResult"};
	int r = s3_call_run(&s3->client, &call, err);
	if (r < 0)
		return r == -ENOENT ? -EIO : r;
	if (!s3_page_parse(call.xml, prefix, page) || (token && g_strcmp0(token, page->token) == 0))
		return s3_fail(
			&s3->client, prefix, err, -EIO,
			"the listing is malformed or incomplete; the server must support ListObjectsV2");
	return 0;
}

int s3_check(struct store *store, struct error *err)
{
	struct s3 *s3 = s3_of(store);
	g_autoptr(GString) prefix = g_string_new(s3->client.settings.prefix);
	AUTO(s3_page_clear) struct s3_page page = {0};
	return s3_page_next(s3, prefix, 1, &page, err);
}

bool s3_version_from_etag(const char *etag, char ret[VERSION_BYTES])
{
	if (!etag || !http_is_plain(etag))
		return false;
	/* A proxy that compresses replies marks their ETags as weak. */
	etag += g_str_has_prefix(etag, "W/") ? 2 : 0;
	etag += *etag == '"';
	size_t bytes = strcspn(etag, "\"");
	if (bytes == 0 || bytes >= VERSION_BYTES)
		return false;
	g_strlcpy(ret, etag, bytes + 1);
	return true;
}

#include "manifest/version_header.h"

#include "manifest/line.h"

bool version_header_name_is_valid(const char *name)
{
	size_t bytes = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-");
	return bytes && bytes < VERSION_HEADER_NAME_BYTES && !name[bytes];
}

json_t *version_header_encode(const struct version_header *header)
{
	g_autofree char *dataset = g_uri_escape_string(header->dataset, "/ ", TRUE);
	g_autofree char *message = g_uri_escape_string(header->message, "/ !'(),:;=@", TRUE);
	json_t *object = json_pack(
		"{si,ss,ss,ss,ss,sI,sb,sb,sI,sI,sI,ss*,ss*,so*,so*}", "format",
		header->has_acls || header->pack_only ? VERSION_HEADER_FORMAT : 1, "dataset", dataset, "name",
		header->name, "id", header->id, "message", message, "created_s",
		(json_int_t)header->created_s, "complete", header->complete, "copied", header->copied,
		"entries", (json_int_t)header->entries, "files", (json_int_t)header->files, "bytes",
		(json_int_t)header->bytes, "base_name", header->base_name[0] ? header->base_name : NULL,
		"base_id", header->base_name[0] ? header->base_id : NULL, "imported",
		header->imported ? json_true() : NULL, "creator",
		header->by_user ? json_integer(header->creator) : NULL);
	if (header->gate_depth)
		json_object_update_new(object,
				       json_pack("{sI,sI}", "gate_depth", (json_int_t)header->gate_depth,
						 "gate_uid", (json_int_t)header->gate_uid));
	if (header->pack_only)
		json_object_update_new(object,
				       json_pack("{sb,sb}", "pack_only", true, "acls", header->has_acls));
	return object;
}

static bool version_header_text(const json_t *object, const char *field, char *ret, size_t capacity)
{
	const char *stored = json_string_value(json_object_get(object, field));
	g_autofree char *text = g_uri_unescape_string(stored ? stored : "", NULL);
	return text && g_strlcpy(ret, text, capacity) < capacity;
}
#define TEXT(field) version_header_text(object, #field, ret->field, sizeof(ret->field))

int version_header_decode(const json_t *object, struct version_header *ret, struct error *err)
{
	json_int_t format = json_integer_value(json_object_get(object, "format")), created_s, entries, files,
		   bytes;
	if (format > VERSION_HEADER_FORMAT)
		return error_set(err, -EPROTO,
				 "it has format %lld, and this tierfs reads up to %d; upgrade tierfs", format,
				 VERSION_HEADER_FORMAT);
	int complete, copied;
	if (format < 1 ||
	    json_unpack((json_t *)object, "{sI,sb,sb,sI,sI,sI}", "created_s", &created_s, "complete",
			&complete, "copied", &copied, "entries", &entries, "files", &files, "bytes",
			&bytes) < 0 ||
	    !TEXT(dataset) || !TEXT(name) || !TEXT(id) || !TEXT(message) || !TEXT(base_name) ||
	    !TEXT(base_id) || !g_uuid_string_is_valid(ret->id) || !version_header_name_is_valid(ret->name) ||
	    (ret->base_name[0] &&
	     !(version_header_name_is_valid(ret->base_name) && g_uuid_string_is_valid(ret->base_id))))
		return error_set(err, -EBADMSG, "its header is malformed");
	if (!manifest_path_is_safe(ret->dataset))
		return error_set(err, -EBADMSG, "its dataset '%s' would leave the mount", ret->dataset);
	ret->created_s = created_s;
	ret->complete = complete;
	ret->copied = copied;
	ret->has_acls = format > 1 && !json_is_false(json_object_get(object, "acls"));
	ret->pack_only = json_is_true(json_object_get(object, "pack_only"));
	ret->imported = json_is_true(json_object_get(object, "imported"));
	ret->by_user = json_is_integer(json_object_get(object, "creator"));
	ret->creator = (uint32_t)json_integer_value(json_object_get(object, "creator"));
	ret->gate_depth = (uint32_t)json_integer_value(json_object_get(object, "gate_depth"));
	ret->gate_uid = (uint32_t)json_integer_value(json_object_get(object, "gate_uid"));
	ret->entries = (uint64_t)entries;
	ret->files = (uint64_t)files;
	ret->bytes = (uint64_t)bytes;
	return 0;
}

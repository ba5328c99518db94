#include "catalog/title.h"

bool title_name_is_valid(const char *name)
{
	size_t bytes = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-");
	return bytes && bytes < TITLE_NAME_BYTES && !name[bytes];
}

json_t *title_encode(const struct title *title)
{
	g_autofree char *dataset = g_uri_escape_string(title->dataset, "/ ", TRUE);
	g_autofree char *message = g_uri_escape_string(title->message, "/ !'(),:;=@", TRUE);
	return json_pack("{si,ss,ss,ss,ss,sI,sb,sb,sI,sI,sI,ss*,ss*}", "format", TITLE_FORMAT, "dataset",
			 dataset, "name", title->name, "id", title->id, "message", message, "created_s",
			 (json_int_t)title->created_s, "complete", title->complete, "copied", title->copied,
			 "entries", (json_int_t)title->entries, "files", (json_int_t)title->files, "bytes",
			 (json_int_t)title->bytes, "base_name", title->base_name[0] ? title->base_name : NULL,
			 "base_id", title->base_name[0] ? title->base_id : NULL);
}

static bool title_text(const json_t *object, const char *field, char *ret, size_t capacity)
{
	const char *stored = json_string_value(json_object_get(object, field));
	g_autofree char *text = g_uri_unescape_string(stored ? stored : "", NULL);
	return text && g_strlcpy(ret, text, capacity) < capacity;
}
#define TEXT(field) title_text(object, #field, ret->field, sizeof(ret->field))

int title_decode(const json_t *object, struct title *ret, struct error *err)
{
	json_int_t format = json_integer_value(json_object_get(object, "format")), created_s, entries, files,
		   bytes;
	if (format > TITLE_FORMAT)
		return error_set(err, -EPROTO,
				 "it has format %lld, and this tierfs reads up to %d; upgrade tierfs", format,
				 TITLE_FORMAT);
	int complete, copied;
	if (format < 1 ||
	    json_unpack((json_t *)object, "{sI,sb,sb,sI,sI,sI}", "created_s", &created_s, "complete",
			&complete, "copied", &copied, "entries", &entries, "files", &files, "bytes",
			&bytes) < 0 ||
	    !TEXT(dataset) || !TEXT(name) || !TEXT(id) || !TEXT(message) || !TEXT(base_name) ||
	    !TEXT(base_id) || !g_uuid_string_is_valid(ret->id) || !title_name_is_valid(ret->name) ||
	    (ret->base_name[0] &&
	     !(title_name_is_valid(ret->base_name) && g_uuid_string_is_valid(ret->base_id))))
		return error_set(err, -EBADMSG, "its title is malformed");
	if (!manifest_path_is_safe(ret->dataset))
		return error_set(err, -EBADMSG, "its dataset '%s' would leave the mount", ret->dataset);
	ret->created_s = created_s;
	ret->complete = complete;
	ret->copied = copied;
	ret->entries = (uint64_t)entries;
	ret->files = (uint64_t)files;
	ret->bytes = (uint64_t)bytes;
	return 0;
}

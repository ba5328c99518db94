#include "xml.h"

#include <expat.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define DEPTH_MAX 16
/* A full page of a listing has about ten thousand. */
#define ELEMENTS_MAX 100000
/* XML 1.0 forbids control characters, yet servers echo those of a key as &#x01;. While expat reads such a
 * reply, Unicode's 32 noncharacters from U+FDD0 stand in for them. */
#define STAND_IN_FIRST 0xfdd0
#define STAND_IN_LEAD "\xef\xb7"

struct builder {
	XML_Parser parser;
	struct xml *root, *open;
	unsigned depth, elements;
	bool stand_ins;
};

static void xml_on_start(void *arg, const char *name, const char **attributes)
{
	struct builder *builder = arg;
	struct xml *element = g_new(struct xml, 1), *parent = builder->open;
	*element = (struct xml){.name = g_strdup(name), .text = g_string_new(NULL), .parent = parent};
	if (parent) {
		*(parent->last ? &parent->last->next : &parent->first) = element;
		parent->last = element;
	} else {
		builder->root = element;
	}
	builder->open = element;
	if (++builder->depth > DEPTH_MAX || ++builder->elements > ELEMENTS_MAX)
		XML_StopParser(builder->parser, XML_FALSE);
}

static void xml_on_end(void *arg, const char *name)
{
	struct builder *builder = arg;
	builder->open = builder->open->parent;
	builder->depth--;
}

static void xml_on_text(void *arg, const char *text, int length)
{
	struct builder *builder = arg;
	if (!builder->stand_ins) {
		g_string_append_len(builder->open->text, text, length);
		return;
	}
	for (const char *c = text; c < text + length; c = g_utf8_next_char(c)) {
		gunichar code = g_utf8_get_char(c), control = code - STAND_IN_FIRST;
		g_string_append_unichar(builder->open->text, control > 0 && control < ' ' ? control : code);
	}
}

static void xml_on_doctype(void *arg, const char *name, const char *system, const char *public, int subset)
{
	struct builder *builder = arg;
	XML_StopParser(builder->parser, XML_FALSE);
}

static enum XML_Error xml_build(const char *bytes, size_t length, bool stand_ins, struct xml **ret)
{
	struct builder builder = {.parser = XML_ParserCreate(NULL), .stand_ins = stand_ins};
	XML_SetUserData(builder.parser, &builder);
	XML_SetElementHandler(builder.parser, xml_on_start, xml_on_end);
	XML_SetCharacterDataHandler(builder.parser, xml_on_text);
	XML_SetStartDoctypeDeclHandler(builder.parser, xml_on_doctype);
	if (XML_Parse(builder.parser, bytes, (int)length, XML_TRUE) != XML_STATUS_OK)
		g_clear_pointer(&builder.root, xml_free);
	enum XML_Error error = XML_GetErrorCode(builder.parser);
	XML_ParserFree(builder.parser);
	*ret = builder.root;
	return error;
}

static GString *xml_add_stand_ins(const char *bytes, size_t length)
{
	g_autofree char *whole = g_strndup(bytes, length);
	GString *text = g_string_sized_new(length);
	for (char *c = whole; *c; c++) {
		char *end = c;
		uint64_t control = strncmp(c, "&#x", 3) == 0 ? g_ascii_strtoull(c + 3, &end, 16) : 0;
		if (control > 0 && control < ' ' && *end == ';') {
			g_string_append_unichar(text, STAND_IN_FIRST + control);
			c = end;
		} else {
			g_string_append_c(text, *c);
		}
	}
	return text;
}

struct xml *xml_parse(const char *bytes, size_t length)
{
	/* A slow call keeps its connection alive with spaces, even ahead of the declaration. */
	for (; length && g_ascii_isspace(*bytes); length--)
		bytes++;
	if (length > INT_MAX)
		return NULL;

	struct xml *root;
	if (xml_build(bytes, length, false, &root) == XML_ERROR_BAD_CHAR_REF &&
	    !memmem(bytes, length, STAND_IN_LEAD, strlen(STAND_IN_LEAD))) {
		g_autoptr(GString) text = xml_add_stand_ins(bytes, length);
		xml_build(text->str, text->len, true, &root);
	}
	return root;
}

void xml_free(struct xml *root)
{
	for (struct xml *element = root; element;) {
		if (element->first) {
			element = g_steal_pointer(&element->first);
			continue;
		}
		struct xml *done = element;
		element = done->next ? done->next : done->parent;
		g_free(done->name);
		g_string_free(done->text, TRUE);
		g_free(done);
	}
}

gboolean xml_is(const struct xml *element, const char *name)
{
	return element && strcmp(element->name, name) == 0;
}

const struct xml *xml_child(const struct xml *parent, const char *name)
{
	const struct xml *child = parent ? parent->first : NULL;
	while (child && !xml_is(child, name))
		child = child->next;
	return child;
}

const char *xml_text(const struct xml *parent, const char *name)
{
	const struct xml *child = xml_child(parent, name);
	return child ? child->text->str : NULL;
}

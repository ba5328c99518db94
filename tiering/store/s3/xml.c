#include "store/s3/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#define DEPTH_MAX 16
/* A full page of a listing has about ten thousand. */
#define ELEMENTS_MAX 100000

struct builder {
	XML_Parser parser;
	struct xml *root, *open;
	unsigned depth, elements;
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
	g_string_append_len(builder->open->text, text, length);
}

static void xml_on_doctype(void *arg, const char *name, const char *system, const char *public, int subset)
{
	struct builder *builder = arg;
	XML_StopParser(builder->parser, XML_FALSE);
}

struct xml *xml_parse(const char *bytes, size_t length)
{
	/* A slow call keeps its connection alive with spaces, even ahead of the declaration. */
	for (; length && g_ascii_isspace(*bytes); length--)
		bytes++;
	if (length > INT_MAX)
		return NULL;

	struct builder builder = {.parser = XML_ParserCreate(NULL)};
	XML_SetUserData(builder.parser, &builder);
	XML_SetElementHandler(builder.parser, xml_on_start, xml_on_end);
	XML_SetCharacterDataHandler(builder.parser, xml_on_text);
	XML_SetStartDoctypeDeclHandler(builder.parser, xml_on_doctype);
	if (XML_Parse(builder.parser, bytes, (int)length, XML_TRUE) != XML_STATUS_OK)
		g_clear_pointer(&builder.root, xml_free);
	XML_ParserFree(builder.parser);
	return builder.root;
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

/* xml: a reply from S3 or STS, as a tree of elements.
 *
 * Ownership  The root owns every element and string. Lookups accept NULL, so that they can be chained.
 */
#pragma once

#include <glib.h>

typedef struct xml {
	char *name;
	GString *text;
	struct xml *parent, *first, *last, *next;
} xml;

/* NULL unless the bytes are one whole document, of modest depth and size, with no DOCTYPE. */
struct xml *xml_parse(const char *bytes, size_t length);
void xml_free(struct xml *root);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(xml, xml_free)

gboolean xml_is(const struct xml *element, const char *name);
const struct xml *xml_child(const struct xml *parent, const char *name);
/* The text of the first such child, or NULL. */
const char *xml_text(const struct xml *parent, const char *name);

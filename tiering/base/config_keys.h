/* config_keys: the table of settings, shared by the files of the config module. */
#pragma once

#include "base/config.h"

#include <stddef.h>

enum config_type {
	CONFIG_BOOL,
	CONFIG_NUMBER,
	CONFIG_MODE,
	CONFIG_SIZE,
	CONFIG_AMOUNT,
	CONFIG_DURATION,
	/* The rest are strings. */
	CONFIG_TEXT,
	CONFIG_PATH,
	CONFIG_LOCATION, /* A path or an s3:// address. */
	CONFIG_URL,
	CONFIG_CHOICE,
};

struct config_key {
	const char *section, *name;
	size_t offset;       /* Of its field in struct config. */
	const char *initial; /* Parsed like any other value. */
	uint64_t min, max;   /* Of a number or a size. */
	const char *const *choices;
	enum config_type type;
	bool s3_only;
	bool not_in_file;
};

/* Ends with a key that has no name. */
extern const struct config_key config_keys[];

/* Both ignore letter case, and suggest the nearest name when they fail. */
int config_section_check(const char *section, struct error *err);
const struct config_key *config_key_find(const char *section, const char *name, struct error *err);

/* Sets the key's field, or changes nothing. Relative paths start at `base`, or else the working directory. */
int config_value_store(struct config *config, const struct config_key *key, const char *value,
		       const char *base, struct error *err);
/* Stores the value and records the assignment. `origin` starts later messages about it. */
int config_assign(struct config *config, const struct config_key *key, const char *value, const char *base,
		  const char *origin, struct error *err);

static inline char **config_string_field(struct config *config, const struct config_key *key)
{
	return key->type >= CONFIG_TEXT ? (char **)((char *)config + key->offset) : NULL;
}

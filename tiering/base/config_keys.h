/* config_keys: the table of settings, shared by the files of the config module. */
#pragma once

#include "base/config.h"

#include <glib.h>
#include <stddef.h>
#include <string.h>

enum config_type {
	CONFIG_BOOL,
	CONFIG_NUMBER,
	CONFIG_MODE,
	CONFIG_SIZE,
	CONFIG_AMOUNT,
	CONFIG_DURATION,
	CONFIG_RATE,    /* A size, with or without "/s". */
	CONFIG_PERCENT, /* A double. */
	CONFIG_PRICE,   /* A double. */
	CONFIG_SIGNED,  /* An int32_t, from -max to max. */
	CONFIG_ENUM,    /* A uint32_t: its place in `choices`. If the first is "off", on is the second. */
	CONFIG_TIERS,   /* A uint32_t with a bit for each local tier named. */
	CONFIG_WORD,    /* Capitals in an array of `max` bytes. */
	/* These three are of a struct config_local. */
	CONFIG_FIRST_DRIVE,
	CONFIG_NEXT_DRIVE,
	CONFIG_CAPACITIES,
	/* The rest are strings. */
	CONFIG_GLOB,
	CONFIG_TEXT,
	CONFIG_PATH,
	CONFIG_LOCATION, /* A path or an s3:// address. */
	CONFIG_URL,
	CONFIG_ADDRESS,
	CONFIG_CHOICE,
};

/* The key that a tier's second and later paths are assigned to. */
#define CONFIG_NEXT_PATH "next_path"

/* The section of the keys that every [rule NAME] has. */
#define CONFIG_RULE "rule"

struct config_key {
	const char *section, *name;
	size_t offset;       /* Of its field in struct config, or in struct config_rule. */
	const char *initial; /* Parsed like any other value. */
	uint64_t min, max;   /* Of a number or a size. */
	const char *const *choices;
	enum config_type type;
	uint32_t gives;        /* A rule's setting: its RULE_BIT. */
	const char *unset;     /* The word, if any, for a duration that is left as 0. */
	const char *unbounded; /* The word, if any, for a size or duration without limit. */
	bool live;             /* It may change while mounted; see live_policy.h. */
	bool s3_only;
	bool not_in_file;
};

struct assignment {
	const struct config_key *key;
	char *name;
	char *value;  /* With paths made absolute, as a worker has another working directory. */
	char *origin; /* FILE:LINE, "policy set", or "" for a flag. */
};

struct config_assignments {
	GArray *list;
};

/* Ends with a key that has no name. */
extern const struct config_key config_keys[];

/* Both ignore letter case, and suggest the nearest name when they fail. */
int config_section_check(const char *section, struct error *err);
const struct config_key *config_key_find(const char *section, const char *name, struct error *err);
/* Finds section.key or rule.NAME.key. The caller frees *ret_rule, the NAME, which is otherwise left alone. */
const struct config_key *config_key_named(const char *name, char **ret_rule, struct error *err);
/* The reverse. The caller frees it. */
char *config_key_name(const struct config_key *key, const char *rule);

static inline bool config_key_is_rule(const struct config_key *key)
{
	return !strcmp(key->section, CONFIG_RULE);
}

/* Stores the value and records the assignment. `rule` is NULL unless the key is a rule's. `origin` is
 * FILE:LINE, or "". */
int config_assign(struct config *config, struct config_rule *rule, const struct config_key *key,
		  const char *value, const char *base, const char *origin, struct error *err);
int config_set_from(struct config *config, const char *name, const char *value, const char *origin,
		    struct error *err);
/* The assignment that is in force, or NULL. */
const struct assignment *config_latest(const struct config *config, const char *name);
/* Returns -EINVAL. The message begins with `origin`, unless that is "". */
int config_refuse(struct error *err, const char *origin, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Repeats the assignments of `from`: all, or those that are `wanted`. */
void config_append(struct config *config, const struct config *from,
		   bool (*wanted)(const struct assignment *assignment));

static inline char **config_string_field(void *owner, const struct config_key *key)
{
	return key->type >= CONFIG_GLOB ? (char **)((char *)owner + key->offset) : NULL;
}

/* The NAME in "rule NAME" or "rule.NAME", which may be empty. NULL for any other section. */
const char *config_rule_name(const char *section);
struct config_rule *config_rule_find(const struct config *config, const char *name);
/* Finds the rule, or adds it after the others. */
int config_rule_get(struct config *config, const char *name, const char *origin, struct config_rule **ret,
		    struct error *err);
void config_rule_free(struct config_rule *rule);

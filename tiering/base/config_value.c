#include "config_value.h"

#include "base/glob.h"
#include "base/listen.h"
#include "base/scope.h"

#include <limits.h>
#include <string.h>

#define S3_SCHEME "s3://"

static int parse_bool(const char *value, bool *ret, struct error *err)
{
	static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
		if (!g_ascii_strcasecmp(value, words[i])) {
			*ret = i % 2;
			return 0;
		}
	}
	return error_set(err, -EINVAL, "'%.64s' is neither true nor false", value);
}

static int parse_number(const struct config_key *key, const char *value, uint32_t *ret, struct error *err)
{
	guint64 number;
	if (key->type == CONFIG_MODE) {
		if (!g_ascii_string_to_unsigned(value, 8, 0, 07777, &number, NULL))
			return error_set(err, -EINVAL, "'%.64s' is not a mode; write one in octal, like 0644",
					 value);
	} else if (!g_ascii_string_to_unsigned(value, 10, key->min, key->max, &number, NULL)) {
		return error_set(err, -EINVAL, "'%.64s' is not a whole number from %llu to %llu", value,
				 (unsigned long long)key->min, (unsigned long long)key->max);
	}
	*ret = (uint32_t)number;
	return 0;
}

static int parse_size(const struct config_key *key, const char *value, void *field, struct error *err)
{
	struct amount amount = {0};
	bool shares = key->type == CONFIG_AMOUNT || key->type == CONFIG_CAPACITIES;
	TRY(shares ? units_parse_amount(value, &amount, err) : units_parse_size(value, &amount.bytes, err));
	if (amount.percent <= 0 && amount.bytes < key->min)
		return error_set(err, -EINVAL, "%s is too small; give at least %s, with its unit",
				 units_size(amount.bytes).text, units_size(key->min).text);
	if (shares)
		*(struct amount *)field = amount;
	else
		*(uint64_t *)field = amount.bytes;
	return 0;
}

static int parse_capacities(const struct config_key *key, const char *value, struct config_local *local,
			    struct error *err)
{
	g_auto(GStrv) words = g_strsplit(value, ",", TIER_DRIVES_MAX + 1);
	struct amount amounts[TIER_DRIVES_MAX] = {0};
	unsigned count = g_strv_length(words);
	if (count > TIER_DRIVES_MAX)
		return error_set(err, -EINVAL, "a tier has at most %d drives; give one size for each",
				 TIER_DRIVES_MAX);
	for (unsigned i = 0; i < count; i++) {
		bool number = count > 1 && words[i][0] && !words[i][strspn(words[i], G_CSET_DIGITS)];
		if (parse_size(key, g_strstrip(words[i]), &amounts[i], err) == 0)
			continue;
		return number ? error_set(err, -EINVAL,
					  "'%.64s' is not a size; a comma parts one drive's from the next, "
					  "so write it like 1.5T",
					  value)
			      : -EINVAL;
	}
	memcpy(local->capacities, amounts, sizeof(amounts));
	local->capacity_count = count;
	return 0;
}

static int parse_rate(const struct config_key *key, const char *value, uint64_t *ret, struct error *err)
{
	const char *slash = strchr(value, '/');
	if (slash && g_ascii_strcasecmp(slash, "/s") != 0)
		return error_set(err, -EINVAL, "'%.64s' is not bytes a second; write it like 200M/s", value);
	g_autofree char *size = g_strndup(value, strcspn(value, "/"));
	return parse_size(key, size, ret, err);
}

static int parse_duration(const struct config_key *key, const char *value, int64_t *ret_ns, struct error *err)
{
	int64_t duration_ns;
	TRY(units_parse_duration(value, &duration_ns, err));
	if (duration_ns < (int64_t)key->min)
		return error_set(err, -ERANGE, "%s is too short; the least is %s", value,
				 units_duration((int64_t)key->min).text);
	*ret_ns = duration_ns;
	return 0;
}

static int parse_percent(const char *value, double *ret, struct error *err)
{
	struct amount amount;
	if (!strchr(value, '%'))
		return error_set(err, -EINVAL, "'%.64s' is not a share; write one like 90%%", value);
	TRY(units_parse_amount(value, &amount, err));
	*ret = amount.percent;
	return 0;
}

static int parse_signed(const struct config_key *key, const char *value, int32_t *ret, struct error *err)
{
	gint64 number, max = (gint64)key->max;
	if (!g_ascii_string_to_signed(value, 10, -max, max, &number, NULL))
		return error_set(err, -EINVAL, "'%.64s' is not a whole number from %d to %d", value,
				 (int)-max, (int)max);
	*ret = (int32_t)number;
	return 0;
}

static int parse_tiers(const char *value, uint32_t *ret, struct error *err)
{
	g_auto(GStrv) words = g_strsplit_set(value, ", \t", -1);
	uint32_t tiers = 0;
	bool known = true;
	for (char **word = words; *word; word++) {
		int tier = tier_from_name(*word);
		if (tier == TIER_COLD)
			return error_set(err, -EINVAL,
					 "to keep files out of the cold tier, set writeback_delay = never");
		known &= tier >= 0 || !**word;
		tiers |= tier < 0 ? 0 : 1U << tier;
	}
	if (!(known && tiers) && g_ascii_strcasecmp(value, "off") != 0)
		return error_set(err, -EINVAL, "'%.64s' is not hot, warm, 'hot, warm' or off", value);
	*ret = tiers;
	return 0;
}

static int parse_word(const struct config_key *key, const char *value, char *ret, struct error *err)
{
	size_t length = strspn(value, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-");
	if (value[length] || length >= key->max)
		return error_set(err, -EINVAL, "'%.64s' is not one word like STANDARD_IA", value);
	for (size_t i = 0; i <= length; i++)
		ret[i] = g_ascii_toupper(value[i]);
	return 0;
}

static bool has_prefix(const char *value, const char *prefix)
{
	return !g_ascii_strncasecmp(value, prefix, strlen(prefix));
}

/* Whether it starts like "nfs://" or "s3:/", which nobody means as a relative path. */
static bool has_scheme(const char *value)
{
	size_t length = strspn(value, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+");
	return length && has_prefix(value + length, ":/");
}

/* Messages leave addresses out, as one may hold a password. */
static int parse_path(const char *value, const char *base, char **ret, struct error *err)
{
	if (has_scheme(value))
		return error_set(err, -EINVAL, "this is an address; give a local path");
	if (*value == '~')
		return error_set(err, -EINVAL, "'~' is not expanded here; write the full path");
	char working[PATH_MAX];
	if (!base && *value != '/' && !(base = getcwd(working, sizeof(working))))
		return error_sys(err, -errno, "cannot find the working directory");
	g_autofree char *path = g_canonicalize_filename(value, base);
	if (strlen(path) >= PATH_MAX)
		return error_set(err, -ENAMETOOLONG, "the path is over %d bytes; use a shorter one",
				 PATH_MAX - 1);
	*ret = g_steal_pointer(&path);
	return 0;
}

static int parse_drive(const struct config_key *key, const char *value, const char *base,
		       struct config_local *local, struct error *err)
{
	if (key->type == CONFIG_NEXT_DRIVE && local->drives == TIER_DRIVES_MAX)
		return error_set(err, -EINVAL, "a tier has at most %d drives; join some with RAID or LVM",
				 TIER_DRIVES_MAX);
	char *path = NULL;
	TRY(parse_path(value, base, &path, err));
	for (; key->type == CONFIG_FIRST_DRIVE && local->drives; local->drives--)
		g_free(g_steal_pointer(&local->paths[local->drives - 1]));
	local->paths[local->drives++] = path;
	return 0;
}

static int parse_location(const char *value, const char *base, char **ret, struct error *err)
{
	if (!has_scheme(value) && !has_prefix(value, "s3:"))
		return parse_path(value, base, ret, err);
	if (!has_prefix(value, S3_SCHEME))
		return error_set(err, -EINVAL,
				 "unknown kind of address; give a directory or s3://BUCKET/PREFIX");
	const char *bucket = value + strlen(S3_SCHEME);
	if (has_prefix(bucket, "arn:"))
		return error_set(err, -EINVAL,
				 "an ARN is not a bucket's name; write s3://BUCKET/PREFIX, with an access "
				 "point's alias as the bucket");
	size_t length = strspn(bucket, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-_");
	if (!length || (bucket[length] && bucket[length] != '/'))
		return error_set(
			err, -EINVAL,
			"the address has no valid bucket name; write s3://BUCKET/PREFIX, and give the "
			"server as 'endpoint'");
	*ret = g_strconcat(S3_SCHEME, bucket, NULL);
	return 0;
}

static int parse_url(const char *value, char **ret, struct error *err)
{
	if (strchr(value, '@'))
		return error_set(err, -EINVAL,
				 "the address holds credentials; put them in ~/.aws or AWS_* variables");
	const char *scheme = has_prefix(value, "https://") ? "https://" : "http://";
	if (!has_prefix(value, scheme) || !strcspn(value + strlen(scheme), "/:") || strpbrk(value, " ?#"))
		return error_set(err, -EINVAL,
				 "this is not a server's address; write one like https://HOST:PORT");
	*ret = g_strconcat(scheme, value + strlen(scheme), NULL);
	return 0;
}

static int parse_choice(const struct config_key *key, const char *value, char **ret, struct error *err)
{
	g_autofree char *lower = g_ascii_strdown(value, -1);
	if (!g_strv_contains(key->choices, lower)) {
		g_autofree char *choices = g_strjoinv(", ", (char **)key->choices);
		return error_set(err, -EINVAL, "'%.64s' is not one of %s", value, choices);
	}
	*ret = g_steal_pointer(&lower);
	return 0;
}

static int parse_enum(const struct config_key *key, const char *value, uint32_t *ret, struct error *err)
{
	bool on = false;
	if (g_str_equal(key->choices[0], "off") && parse_bool(value, &on, NULL) == 0)
		value = key->choices[on];
	g_autofree char *choice = NULL;
	TRY(parse_choice(key, value, &choice, err));
	for (*ret = 0; g_strcmp0(key->choices[*ret], choice) != 0;)
		++*ret;
	return 0;
}

static int parse_string(const struct config_key *key, const char *value, const char *base, char **ret,
			struct error *err)
{
	if (key->type == CONFIG_PATH)
		return parse_path(value, base, ret, err);
	if (key->type == CONFIG_LOCATION)
		return parse_location(value, base, ret, err);
	/* The rest may end up in a request's headers. */
	for (const char *at = value; *at; at++)
		if (g_ascii_iscntrl(*at))
			return error_set(err, -EINVAL, "the value holds a control character; remove it");
	if (key->type == CONFIG_URL)
		return parse_url(value, ret, err);
	if (key->type == CONFIG_CHOICE)
		return parse_choice(key, value, ret, err);
	if (key->type == CONFIG_ADDRESS)
		TRY(listen_parse(value, &(union listen_address){0}, err));
	if (key->type == CONFIG_GLOB) {
		struct glob *glob;
		TRY(glob_new(value, &glob, err));
		glob_free(glob);
	}
	*ret = g_strdup(value);
	return 0;
}

int config_value_store(void *owner, const struct config_key *key, const char *value, const char *base,
		       struct error *err)
{
	if (!*value)
		return error_set(err, -EINVAL, "the value is empty; give one, or leave the setting out");
	void *field = (char *)owner + key->offset;
	if (key->unset && !g_ascii_strcasecmp(value, key->unset)) {
		*(int64_t *)field = 0;
		return 0;
	}
	if (key->unbounded && !g_ascii_strcasecmp(value, key->unbounded)) {
		*(uint64_t *)field = key->type == CONFIG_DURATION ? CONFIG_NEVER_NS : UINT64_MAX;
		return 0;
	}
	switch (key->type) {
	case CONFIG_RATE:
		return parse_rate(key, value, field, err);
	case CONFIG_PERCENT:
		return parse_percent(value, field, err);
	case CONFIG_PRICE:
		return units_parse_price(value, field, err);
	case CONFIG_SIGNED:
		return parse_signed(key, value, field, err);
	case CONFIG_ENUM:
		return parse_enum(key, value, field, err);
	case CONFIG_TIERS:
		return parse_tiers(value, field, err);
	case CONFIG_WORD:
		return parse_word(key, value, field, err);
	case CONFIG_FIRST_DRIVE:
	case CONFIG_NEXT_DRIVE:
		return parse_drive(key, value, base, field, err);
	case CONFIG_CAPACITIES:
		return parse_capacities(key, value, field, err);
	case CONFIG_BOOL:
		return parse_bool(value, field, err);
	case CONFIG_NUMBER:
	case CONFIG_MODE:
		return parse_number(key, value, field, err);
	case CONFIG_SIZE:
	case CONFIG_AMOUNT:
		return parse_size(key, value, field, err);
	case CONFIG_DURATION:
		return parse_duration(key, value, field, err);
	default: {
		char *string = NULL;
		TRY(parse_string(key, value, base, &string, err));
		g_free(*(char **)field);
		*(char **)field = string;
		return 0;
	}
	}
}

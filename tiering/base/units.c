#include "base/units.h"

#include "base/clock.h"

#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define BLANKS " \t"
#define SIZE_PREFIXES "KMGTPE"

/* Exact, because a double cannot hold every 64-bit size. */
struct decimal {
	unsigned __int128 whole;
	uint64_t numerator, denominator;
};

static const struct {
	int64_t unit_ns;
	const char *names[6];
} time_units[] = {
	{NS_PER_MS, {"ms", "msec", "millisecond", "milliseconds"}},
	{NS_PER_S, {"s", "sec", "secs", "second", "seconds"}},
	{60 * NS_PER_S, {"m", "min", "mins", "minute", "minutes"}},
	{3600 * NS_PER_S, {"h", "hr", "hrs", "hour", "hours"}},
	{86400 * NS_PER_S, {"d", "day", "days"}},
	{604800 * NS_PER_S, {"w", "week", "weeks"}},
};

/* Takes a number and the blanks around it. One too large for 64 bits stays too large. */
static bool decimal_take(const char **text, struct decimal *ret)
{
	const char *at = *text + strspn(*text, BLANKS);
	bool any = false;
	*ret = (struct decimal){.denominator = 1};
	for (; g_ascii_isdigit(*at); at++, any = true)
		ret->whole = MIN(ret->whole * 10 + (*at - '0'), (unsigned __int128)UINT64_MAX + 1);
	if (*at == '.') {
		for (at++; g_ascii_isdigit(*at); at++, any = true) {
			if (ret->denominator > UINT64_MAX / 10)
				continue;
			ret->numerator = ret->numerator * 10 + (*at - '0');
			ret->denominator *= 10;
		}
	}
	*text = at + strspn(at, BLANKS);
	return any;
}

static unsigned __int128 decimal_times(const struct decimal *number, uint64_t unit)
{
	return number->whole * unit + (unsigned __int128)number->numerator * unit / number->denominator;
}

/* Takes letters and the blanks after them, and returns the letters in lower case. */
static char *word_take(const char **text)
{
	size_t length = 0;
	while (g_ascii_isalpha((*text)[length]))
		length++;
	char *word = g_ascii_strdown(*text, (gssize)length);
	*text += length + strspn(*text + length, BLANKS);
	return word;
}

/* Returns 0 for a word that is no unit. */
static uint64_t size_unit_bytes(const char *word)
{
	if (!*word || g_str_equal(word, "b") || g_str_equal(word, "byte") || g_str_equal(word, "bytes"))
		return 1;
	const char *prefixes = SIZE_PREFIXES;
	const char *prefix = strchr(prefixes, g_ascii_toupper(*word));
	if (!prefix || !g_strv_contains((const char *const[]){"", "b", "i", "ib", NULL}, word + 1))
		return 0;
	return UINT64_C(1) << (10 * (prefix - prefixes + 1));
}

static int64_t time_unit_ns(const char *word)
{
	for (size_t i = 0; i < G_N_ELEMENTS(time_units); i++)
		if (g_strv_contains(time_units[i].names, word))
			return time_units[i].unit_ns;
	return 0;
}

int units_parse_size(const char *text, uint64_t *ret_bytes, struct error *err)
{
	const char *rest = text;
	struct decimal number;
	bool numeric = decimal_take(&rest, &number);
	g_autofree char *word = word_take(&rest);
	uint64_t unit_bytes = size_unit_bytes(word);
	if (!numeric || !unit_bytes || *rest || (unit_bytes == 1 && number.numerator))
		return error_set(err, -EINVAL, "'%.64s' is not a size; write one like 512M, 1.5G or 4TiB",
				 text);
	unsigned __int128 bytes = decimal_times(&number, unit_bytes);
	if (bytes > UINT64_MAX)
		return error_set(err, -ERANGE, "'%.64s' is too large; a size must be under 16EiB", text);
	*ret_bytes = (uint64_t)bytes;
	return 0;
}

int units_parse_amount(const char *text, struct amount *ret, struct error *err)
{
	if (!strchr(text, '%')) {
		*ret = (struct amount){0};
		return units_parse_size(text, &ret->bytes, err);
	}
	const char *rest = text;
	struct decimal number;
	bool valid = decimal_take(&rest, &number) && *rest == '%' && !rest[1 + strspn(rest + 1, BLANKS)];
	double percent = (double)number.whole + (double)number.numerator / (double)number.denominator;
	if (!valid || percent <= 0 || percent > 100)
		return error_set(err, -EINVAL, "'%.64s' is not a share; write one above 0%% and up to 100%%",
				 text);
	*ret = (struct amount){.percent = percent};
	return 0;
}

int units_parse_duration(const char *text, int64_t *ret_ns, struct error *err)
{
	unsigned __int128 total_ns = 0;
	int64_t previous_ns = INT64_MAX;
	const char *rest = text;
	do {
		struct decimal number;
		bool numeric = decimal_take(&rest, &number);
		g_autofree char *word = word_take(&rest);
		int64_t unit_ns = time_unit_ns(word);
		/* Only zero means the same in every unit. */
		if (!*word && !*rest && !number.whole && !number.numerator)
			unit_ns = 1;
		if (!numeric || !unit_ns || unit_ns >= previous_ns)
			return error_set(err, -EINVAL,
					 "'%.64s' is not a duration; write one like 500ms, 30s, 1h30m or 3d",
					 text);
		previous_ns = unit_ns;
		total_ns += decimal_times(&number, unit_ns);
	} while (*rest);
	/* The limit leaves room to add a duration to the time of day. */
	if (total_ns > (unsigned __int128)36500 * 86400 * NS_PER_S)
		return error_set(err, -ERANGE, "'%.64s' is too long; a duration may be up to 36500d", text);
	*ret_ns = (int64_t)total_ns;
	return 0;
}

int units_parse_price(const char *text, double *ret, struct error *err)
{
	char *end;
	double price = g_ascii_strtod(text, &end);
	if (end == text || *end || !(price >= 0 && price <= 1e9))
		return error_set(err, -EINVAL,
				 "'%.64s' is not a price; write a number like 0.005, with no currency", text);
	*ret = price;
	return 0;
}

struct units_text units_size(uint64_t bytes)
{
	struct units_text out;
	double value = (double)bytes;
	int power = 0;
	for (; value >= 1023.5; power++)
		value /= 1024;
	if (power)
		snprintf(out.text, sizeof(out.text), "%.*f %ciB", value < 99.95, value,
			 SIZE_PREFIXES[power - 1]);
	else
		snprintf(out.text, sizeof(out.text), "%u B", (unsigned)bytes);
	return out;
}

struct units_text units_duration(int64_t duration_ns)
{
	static const struct {
		long long unit_s;
		char letter;
	} steps[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};

	struct units_text out;
	long long seconds = duration_ns / NS_PER_S;
	if (seconds <= 0) {
		int ms = (int)(MAX(duration_ns, 0) / NS_PER_MS);
		snprintf(out.text, sizeof(out.text), ms ? "%dms" : "%ds", ms);
		return out;
	}
	size_t i = 0;
	while (i + 1 < G_N_ELEMENTS(steps) && seconds < steps[i].unit_s)
		i++;
	int length =
		snprintf(out.text, sizeof(out.text), "%lld%c", seconds / steps[i].unit_s, steps[i].letter);
	long long rest_s = seconds % steps[i].unit_s;
	if (i + 1 < G_N_ELEMENTS(steps) && rest_s >= steps[i + 1].unit_s)
		snprintf(out.text + length, sizeof(out.text) - length, "%lld%c", rest_s / steps[i + 1].unit_s,
			 steps[i + 1].letter);
	return out;
}

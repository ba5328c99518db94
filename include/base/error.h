/* error: a failure is a negative errno and one message.
 *
 * Whoever finds the failure describes it (the thing, the cause, the next step), callers pass it up, and
 * the request's entry point logs it. Messages may hold raw file names; whoever shows one escapes it.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

struct error {
	char text[2048];
};

/* Both return `code`, which is a negative errno. `err` may be NULL. */
int error_set(struct error *err, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Appends ": " and the description of `code`. */
int error_sys(struct error *err, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Whether `code` means a lack of descriptors or memory, and so says nothing about the file concerned. */
static inline bool error_is_shortage(int code)
{
	return code == -EMFILE || code == -ENFILE || code == -ENOMEM;
}

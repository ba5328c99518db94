/* tierfs top: the loop, and the terminal. */

#include "top.h"

#include "base/clock.h"
#include "base/units.h"
#include "draw.h"
#include "fs/protocol.h"
#include "view.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>

#define INTERVAL_NS_MIN (100 * NS_PER_MS)
#define INTERVAL_NS_MAX (3600 * NS_PER_S)
#define PRINTED_LINES 32
/* The other screen, with no cursor and no wrapping; and back. */
#define SCREEN_ENTER "\033[?1049h\033[?25l\033[?7l"
#define SCREEN_LEAVE "\033[?7h\033[?25h\033[?1049l"

static struct termios saved_terminal;
static volatile sig_atomic_t on_screen;

static void screen_leave(void)
{
	if (!on_screen)
		return;
	on_screen = false;
	tcsetattr(STDIN_FILENO, TCSANOW, &saved_terminal);
	G_GNUC_UNUSED ssize_t written = write(STDOUT_FILENO, SCREEN_LEAVE, strlen(SCREEN_LEAVE));
}

static void screen_quit(int number)
{
	screen_leave();
	signal(number, SIG_DFL);
	raise(number);
}

/* Does nothing unless it has a terminal that can be drawn on. */
static void screen_enter(void)
{
	if (!isatty(STDOUT_FILENO) || !g_strcmp0(g_getenv("TERM"), "dumb") ||
	    tcgetattr(STDIN_FILENO, &saved_terminal) < 0)
		return;
	struct termios raw = saved_terminal;
	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	raw.c_cc[VSUSP] = _POSIX_VDISABLE;
	for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0}; *number; number++)
		signal(*number, screen_quit);
	on_screen = true;
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	fputs(SCREEN_ENTER, stdout);
}

static void screen_show(const json_t *view)
{
	struct winsize size = {0};
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	unsigned height = size.ws_row ? size.ws_row : 24;
	g_autofree char *text = top_draw(view, height);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	fputs("\033[H", stdout);
	for (unsigned i = 0; lines[i] && i < height; i++)
		printf("%s\033[2K%s", i ? "\n" : "", lines[i]);
	fputs("\033[J", stdout);
}

/* False if the user has pressed q, or the terminal is gone. */
static bool top_pause(int64_t pause_ns)
{
	struct pollfd keys = {on_screen ? STDIN_FILENO : -1, POLLIN};
	for (int64_t until_ns = clock_steady_ns() + pause_ns;
	     (pause_ns = until_ns - clock_steady_ns()) > 0;) {
		char key;
		if (poll(&keys, 1, (int)(pause_ns / NS_PER_MS) + 1) > 0 &&
		    (read(STDIN_FILENO, &key, 1) != 1 || g_ascii_tolower(key) == 'q'))
			return false;
	}
	return true;
}

static void top_show(const json_t *before, const json_t *now, bool json, bool once)
{
	g_autoptr(json_t) view = top_view(before, now);
	if (json) {
		json_dumpf(view, stdout, JSON_REAL_PRECISION(9));
		putchar('\n');
	} else if (on_screen) {
		screen_show(view);
	} else {
		g_autofree char *text = top_draw(view, PRINTED_LINES);
		printf("%s\n%s", text, once ? "" : "\n");
	}
}

static int top_watch(const char *given, int64_t interval_ns, bool json, bool once)
{
	g_autofree char *path = client_resolve(given);
	g_autoptr(json_t) before = NULL;
	int r = client_ask(path, PROTOCOL_STATUS, &before);
	if (r == 0 && !json && !once)
		screen_enter();
	if (on_screen) /* Averages since the start, rather than an empty screen. */
		top_show(NULL, before, json, once);
	while (r == 0 && fflush(stdout) == 0 && top_pause(interval_ns)) {
		json_t *now = NULL;
		if ((r = client_ask(path, PROTOCOL_STATUS, &now)) < 0)
			break;
		top_show(before, now, json, once);
		json_decref(before);
		before = now;
		if (once)
			break;
	}
	screen_leave();
	return r < 0 ? client_fail(given, r) : 0;
}

static int top_run(char **arguments)
{
	gboolean json = FALSE, once = FALSE;
	g_autofree char *interval = NULL;
	const GOptionEntry options[] = {
		{"interval", 0, 0, G_OPTION_ARG_FILENAME, &interval,
		 "How long each reading covers (default: 2s)", "TIME"},
		{"once", 0, 0, G_OPTION_ARG_NONE, &once, "Print one reading, and exit", NULL},
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object for each reading", NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_top, arguments, options, &paths));
	struct error err;
	int64_t interval_ns = 2 * NS_PER_S;
	if (interval && units_parse_duration(interval, &interval_ns, &err) < 0)
		return command_misused(&command_top, "--interval: %s", err.text);
	if (interval_ns < INTERVAL_NS_MIN || interval_ns > INTERVAL_NS_MAX)
		return command_misused(&command_top, "--interval must be from 100ms to 1h");
	return top_watch(paths[0], interval_ns, json, once);
}

const struct command command_top = {
	.name = "top",
	.operands = "PATH",
	.summary = "Watch a mount's tiers and datasets, and which jobs wait for it",
	.details = "Press q to leave. A figure marked ~ is an estimate, as the daemon does not see\n"
		   "passthrough reads.",
	.run = top_run,
};

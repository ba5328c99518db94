#include "progress_bar.h"

#include "client.h"

#include "base/clock.h"
#include "base/units.h"

#include <stdio.h>
#include <sys/ioctl.h>

#define BAR_COLUMNS 16
#define REDRAW_NS (100 * NS_PER_MS)
#define ERASE_LINE "\r\033[K"

struct progress_bar progress_bar_begin(void)
{
	return (struct progress_bar){.began_ns = clock_steady_ns()};
}

void progress_bar_clear(struct progress_bar *progress)
{
	if (progress->on_screen)
		fputs(ERASE_LINE, stderr);
	progress->on_screen = false;
}

static void progress_bar_draw(struct progress_bar *progress, const json_t *report)
{
	long long bytes = progress->bytes + client_number(report, "bytes");
	long long files = progress->files + client_number(report, "files");
	long long total_bytes = MAX(bytes, progress->bytes + client_number(report, "total_bytes"));
	long long total_files = MAX(files, progress->files + client_number(report, "total_files"));
	double share = total_bytes ? (double)bytes / (double)total_bytes
				   : (double)files / (double)MAX(total_files, 1);
	double elapsed_s = (double)(progress->drawn_ns - progress->began_ns) / NS_PER_S;

	g_autoptr(GString) line = g_string_new("[");
	for (int i = 0; i < BAR_COLUMNS; i++)
		g_string_append_c(line, i < (int)(share * BAR_COLUMNS) ? '#' : '.');
	g_string_append_printf(line, "] %3d%%  ", (int)(share * 100));
	if (total_bytes)
		g_string_append_printf(line, "%s of %s", units_size(bytes).text,
				       units_size(total_bytes).text);
	else
		g_string_append_printf(line, "%lld of %lld files", files, total_files);
	if (bytes && elapsed_s >= 0.5) {
		double rate = (double)bytes / elapsed_s;
		double left_s = MIN((double)(total_bytes - bytes) / rate, 1e9);
		g_string_append_printf(line, "  %s/s  ETA %s", units_size((uint64_t)rate).text,
				       units_duration((int64_t)(left_s + 0.999) * NS_PER_S).text);
	}
	/* A line that wrapped could not be erased. */
	struct winsize window;
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col)
		g_string_truncate(line, window.ws_col - 1);
	fprintf(stderr, ERASE_LINE "%s", line->str);
	progress->on_screen = true;
}

void progress_bar_update(struct progress_bar *progress, const json_t *report)
{
	const char *note = client_text(report, "note");
	if (*note && g_str_hash(note) != progress->note_hash) {
		progress_bar_clear(progress);
		fprintf(stderr, "tierfs: %s\n", note);
		progress->note_hash = g_str_hash(note);
	}
	int64_t now_ns = clock_steady_ns();
	if (!isatty(STDERR_FILENO) || (progress->on_screen && now_ns - progress->drawn_ns < REDRAW_NS))
		return;
	progress->drawn_ns = now_ns;
	progress_bar_draw(progress, report);
}

void progress_bar_add_done(struct progress_bar *progress, const json_t *report)
{
	progress->files += client_number(report, "files");
	progress->bytes += client_number(report, "bytes");
	progress->added += client_number(report, "added");
	progress->changed += client_number(report, "changed");
	progress->removed += client_number(report, "removed");
	if (*client_text(report, "note"))
		fprintf(stderr, "tierfs: %s\n", client_text(report, "note"));
}

void progress_bar_conclude(const struct progress_bar *progress, const char *verb)
{
	int64_t elapsed_ns = MAX(clock_steady_ns() - progress->began_ns, 1);
	uint64_t bytes_per_s = (uint64_t)((double)progress->bytes / (double)elapsed_ns * NS_PER_S);
	g_autofree char *rate = g_strdup_printf(", %s/s", units_size(bytes_per_s).text);
	command_say("%s %lld file%s (%s) in %s%s", verb, progress->files, command_plural(progress->files),
		    units_size(progress->bytes).text, units_duration(elapsed_ns).text,
		    progress->bytes && elapsed_ns >= NS_PER_S ? rate : "");
}

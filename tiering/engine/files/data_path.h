/* data_path: chooses between passthrough and the daemon, for readers of a whole plain copy.
 *
 * Passthrough is the faster way to the disk. But a small file that is in memory costs little except its open,
 * and a served open is cheaper: the kernel keeps the file's pages and attributes, and opens no second file.
 * So small files are served for as long as jobs find them in memory.
 */
#pragma once

#include "file.h"

/* For g_free(). */
struct data_path *data_path_new(void);

/* Whether the daemon should serve the file's next reader. Needs the file's lock. */
bool data_path_is_served(const struct file *file);

/* A reader has opened the file. Needs no lock. */
void data_path_note_open(struct file *file, bool passed_through, bool planned);
/* A served read has had to go to the disk. */
void data_path_note_disk_read(const struct file *file);

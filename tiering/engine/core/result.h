/* result: outcomes that are neither success nor failure. They are negative, so that TRY passes them up, and
 * beyond every errno, so that none can be taken for one. An errno means here only what it means to the
 * kernel.
 */
#pragma once

enum {
	/* What the caller knew of the file, or of the catalog, no longer holds. It should look again. */
	OUTDATED = -4096,
	/* Some other key has to be written back first, and has been queued. */
	DEFERRED = -4097,
	/* A writer or a writable mapping remains. */
	STILL_WRITTEN = -4098,
	/* A version is still being made, or that was interrupted. */
	INCOMPLETE = -4099,
	/* There is no answer yet. The caller should ask again later. */
	NOT_YET = -4100,
};

// Borrows OpenBLAS's threads while they spin.
//
// They spin for about 100 ms after each call to OpenBLAS, and a thread of ours would get only half
// of a core beside one. Work that is handed to them starts at once, and has the whole core.
#pragma once

namespace dotgen {

// Calls `member(context, thread)` for each of `threads` numbers, 0 on the caller. Returns false,
// with nothing called, unless an OpenBLAS has that many threads and they are spinning. A fork and
// the process's exit wait for the members, so those must not take Python's GIL. For one caller at a
// time.
bool run_on_blas_threads(int threads, void (*member)(void*, int), void* context);

}  // namespace dotgen

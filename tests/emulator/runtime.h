// What an emulated kernel asks of the emulator. It includes no library header, so kernels build
// fast.
#pragma once

enum MemoryAccess { kGlobalLoad, kConstantLoad, kGlobalStore, kSharedLoad, kSharedStore };
enum MmaType { kMmaHalf, kMmaBFloat, kMmaTf32, kMmaDouble, kMmaSigned, kMmaUnsigned };

extern "C" {
extern unsigned emulator_thread, emulator_block, emulator_blocks;
void emulator_barrier();
unsigned emulator_shuffle(unsigned word, unsigned lane_mask);
void emulator_global(int access, const void* address, void* value, unsigned bytes);
void emulator_shared(int access, unsigned address, void* value, unsigned bytes);
void emulator_copy_async(unsigned to, const void* from, unsigned bytes, unsigned present);
void emulator_commit();
void emulator_wait(unsigned pending);
void emulator_load_matrices(unsigned address, int count, bool transposed, unsigned* registers);
void emulator_mma(int a_type, int b_type, void* c, const void* a, const void* b);
}

// Stacks that take turns on one thread.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
// swapcontext makes a system call for the signal mask, which would be most of the emulator's time.
asm(R"(
  .text
  .type switch_stacks, @function
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void** from, void* to);

struct Fiber {
  void* top;

  // `entry` must never return.
  void start(char* stack, size_t bytes, void (*entry)()) {
    void** end = reinterpret_cast<void**>(reinterpret_cast<uintptr_t>(stack + bytes) & ~15ul);
    end[-2] = reinterpret_cast<void*>(entry);
    top = end - 8;
  }

  void switch_to(Fiber& other) { switch_stacks(&top, other.top); }
};
#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void start(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {stack, 0, bytes};
    makecontext(&context, entry, 0);
  }

  void switch_to(Fiber& other) { swapcontext(&context, &other.context); }
};
#endif

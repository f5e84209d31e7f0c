/* Hides AVX-512 and AMX from a Python process, so that every library in it takes its AVX2 kernels.
 * XLA's matmul library has no setting for that. Needs Linux, and `cpuid_fault` in /proc/cpuinfo.
 *
 *     cc -O2 -shared -fPIC -o avx2_only.so avx2_only.c && LD_PRELOAD=$PWD/avx2_only.so COMMAND
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned char CPUID_INSTRUCTION[] = {0x0f, 0xa2};

/* While it is not allowed, the instruction raises SIGSEGV. */
static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID_INSTRUCTION, sizeof CPUID_INSTRUCTION)) {
    signal(number, SIG_DFL); /* A real fault, which now ends the process as usual. */
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && subleaf == 0) {
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
    d &= ~(bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
  }
  if (leaf == 7 && subleaf == 1) a &= ~(bit_AVXVNNI | bit_AVX512BF16);
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof CPUID_INSTRUCTION;
}

__attribute__((constructor)) static void start(void) {
  /* A C compiler, which torch.compile starts, handles SIGSEGV itself. */
  if (strncmp(program_invocation_short_name, "python", strlen("python"))) return;
  struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
    perror("This machine cannot hide AVX-512");
    _exit(1);
  }
}

// QEMU's xlnx-zcu102, which has a Cortex-A53 and two Cadence UARTs.

#include "../board.h"

__asm__(".section .text.boot, \"ax\"\n.global _start\n"
        "_start: ldr x0, =stack_top\n"
        "mov sp, x0\n"
        "mov x0, 3 << 20\n" // Allow the vector registers.
        "msr cpacr_el1, x0\n"
        "adr x0, 1f\n"
        "msr vbar_el1, x0\n"
        "isb\n"
        "b board_start\n"
        ".global semihost\n"
        "semihost: hlt 0xf000\n"
        "ret\n"
        ".balign 2048\n"
        "1: .rept 16\n"
        "b board_trap\n"
        ".balign 128\n"
        ".endr\n");

struct uart { uint32_t control, unused[10], status, data; };
enum { ENABLE = 0x14, RECEIVE_EMPTY = 1 << 1, SEND_FULL = 1 << 4 };
static volatile struct uart *const uarts[] = {(void *)0xff000000, (void *)0xff010000};

bool board_receive(int port, uint8_t *byte) {
  if (uarts[port]->status & RECEIVE_EMPTY) return false;
  *byte = uarts[port]->data;
  return true;
}

bool board_send(int port, uint8_t byte) {
  if (uarts[port]->status & SEND_FULL) return false;
  uarts[port]->data = byte;
  return true;
}

int main(void);

void board_start(void) {
  for (int port = 0; port < 2; port++) uarts[port]->control = ENABLE;
  main();
}

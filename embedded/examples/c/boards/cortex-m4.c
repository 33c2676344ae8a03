// QEMU's mps2-an386, which has a Cortex-M4 and CMSDK UARTs.

#include "../board.h"

__asm__(".section .text.boot, \"ax\"\n"
        ".word stack_top, _start, board_trap, board_trap\n"
        ".global _start\n.thumb_func\n"
        "_start: ldr r0, =0xe000ed88\n" // Allow the floating-point registers.
        "mov r1, 15 << 20\n"
        "str r1, [r0]\n"
        "isb\n"
        "b board_start\n"
        ".global semihost\n.thumb_func\n"
        "semihost: bkpt 0xab\n"
        "bx lr\n");

struct uart { uint32_t data, status, control, interrupts, divider; };
enum { ENABLE = 3, SEND_FULL = 1 << 0, RECEIVE_FULL = 1 << 1 };
static volatile struct uart *const uarts[] = {(void *)0x40004000, (void *)0x40005000};

bool board_receive(int port, uint8_t *byte) {
  if (!(uarts[port]->status & RECEIVE_FULL)) return false;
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
  for (int port = 0; port < 2; port++) {
    uarts[port]->divider = 16;
    uarts[port]->control = ENABLE;
    // Without a first read, QEMU looks for input only once in a while.
    (void)uarts[port]->data;
  }
  main();
}

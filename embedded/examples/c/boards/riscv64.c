// QEMU's sifive_u, whose first hart is an rv64imac. The other hart sleeps.

#include "../board.h"

__asm__(".section .text.boot, \"ax\"\n.global _start\n"
        "_start: csrr t0, mhartid\n"
        "bnez t0, 2f\n"
        "la sp, stack_top\n"
        "la t0, 1f\n"
        "csrw mtvec, t0\n"
        "tail board_start\n"
        ".balign 4\n"
        "1: tail board_trap\n"
        "2: wfi\n"
        "j 2b\n"
        ".balign 16\n.global semihost\n.option push\n.option norvc\n"
        "semihost: slli x0, x0, 0x1f\n"
        "ebreak\n"
        "srai x0, x0, 7\n"
        "ret\n.option pop\n");

// A negative `send` means that the port is full, and a negative `receive` that it is empty.
struct uart { int32_t send, receive, send_control, receive_control; };
static volatile struct uart *const uarts[] = {(void *)0x10010000, (void *)0x10011000};

bool board_receive(int port, uint8_t *byte) {
  int32_t word = uarts[port]->receive;
  if (word >= 0) *byte = word;
  return word >= 0;
}

bool board_send(int port, uint8_t byte) {
  if (uarts[port]->send < 0) return false;
  uarts[port]->send = byte;
  return true;
}

int main(void);

void board_start(void) {
  for (int port = 0; port < 2; port++) uarts[port]->send_control = uarts[port]->receive_control = 1;
  main();
}

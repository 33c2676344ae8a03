/* QEMU puts the whole image in RAM, from `ram_start` on, and zeroes what has no contents. */
ENTRY(_start)

SECTIONS {
  . = ram_start;
  .text : { KEEP(*(.text.boot)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
  .data : { *(.data .data.* .sdata .sdata.*) }
  .bss : { *(.bss .bss.* .sbss .sbss.*) }
  stack_bottom = ALIGN(16);
  stack_top = stack_bottom + 64K;

  /DISCARD/ : { *(.eh_frame .ARM.exidx .ARM.exidx.*) }
}

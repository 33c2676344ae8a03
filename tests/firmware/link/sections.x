/* The loader puts the whole image in RAM and zeroes what has no contents. */
ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.text.boot)) *(.text .text.*) } > RAM
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > RAM
  .addresses : { KEEP(*(.addresses)) } > RAM
  .data : { *(.data .data.* .sdata .sdata.*) } > RAM
  .queues (NOLOAD) : { *(.bss.queues) } > RAM
  .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) } > RAM

  stack_bottom = ALIGN(16);
  stack_top = ORIGIN(RAM) + LENGTH(RAM);

  /DISCARD/ : { *(.eh_frame .ARM.exidx .ARM.exidx.*) }
}

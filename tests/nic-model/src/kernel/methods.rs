//! The calls that need `ioctl` methods: contexts, doorbell pages, the GID table, dma-bufs and DEVX.

use std::ffi::c_ulong;
use std::mem::offset_of;
use std::os::fd::IntoRawFd;

use super::abi::{GidEntry, MethodAttribute, MethodHeader, Plain, RegisterRegion};
use super::{
    Answer, Errno, firmware, queries, queue_pairs, refuse, require, require_owner, resources,
};
use crate::objects::doorbell_page::{DoorbellPage, PAGE_BYTES};
use crate::objects::port::{GID_TABLE_ENTRIES, PORT_NUMBER, Port};
use crate::objects::{ContextId, Fabric};
use crate::span::Span;
use crate::table::Handle;

/// `RDMA_VERBS_IOCTL`.
pub const REQUEST: c_ulong = 0xc018_1b01;

/// Pairs of an object and a method.
const GET_CONTEXT: (u16, u16) = (0, 3);
const QUERY_GID_TABLE: (u16, u16) = (0, 5);
const QUERY_GID_ENTRY: (u16, u16) = (0, 6);
const REGISTER_DMA_BUF: (u16, u16) = (7, 4);
const OPEN_EVENTS: (u16, u16) = (16, 0);
const ASK_FIRMWARE: (u16, u16) = (0x1000, 0x1000);
const QUERY_OBJECT: (u16, u16) = (0x1001, 0x1003);
const ALLOCATE_PAGE: (u16, u16) = (0x1008, 0x1000);
const FREE_PAGE: (u16, u16) = (0x1008, 0x1001);

/// The ids of each method's attributes.
mod id {
    pub const CONTEXT_VECTORS: u16 = 0;
    pub const CONTEXT_SUPPORT: u16 = 1;
    pub const CONTEXT_DRIVER_RESPONSE: u16 = 0x1001;

    pub const EVENTS_DESCRIPTOR: u16 = 0;

    pub const FIRMWARE_REQUEST: u16 = 0x1000;
    pub const FIRMWARE_RESPONSE: u16 = 0x1001;

    pub const OBJECT_HANDLE: u16 = 0x1000;
    pub const OBJECT_RESPONSE: u16 = 0x1002;

    pub const TABLE_ENTRY_BYTES: u16 = 0;
    pub const TABLE_ENTRIES: u16 = 2;
    pub const TABLE_COUNT: u16 = 3;

    pub const ENTRY_PORT: u16 = 0;
    pub const ENTRY_INDEX: u16 = 1;
    pub const ENTRY: u16 = 3;

    pub const REGION_HANDLE: u16 = 0;
    pub const REGION_DOMAIN: u16 = 1;
    pub const REGION_OFFSET: u16 = 2;
    pub const REGION_BYTES: u16 = 3;
    pub const REGION_IOVA: u16 = 4;
    pub const REGION_DESCRIPTOR: u16 = 5;
    pub const REGION_ACCESS: u16 = 6;
    pub const REGION_LKEY: u16 = 7;
    pub const REGION_RKEY: u16 = 8;

    pub const PAGE_HANDLE: u16 = 0x1000;
    pub const PAGE_OFFSET: u16 = 0x1002;
    pub const PAGE_BYTES: u16 = 0x1003;
    pub const PAGE_NUMBER: u16 = 0x1004;
}

/// A page's offset in the device file is its handle, shifted past any system's page size.
const PAGE_OFFSET_SHIFT: u32 = 16;

pub struct Call {
    header: MethodHeader,
    attributes: Span,
}

impl Call {
    /// # Safety
    ///
    /// The address must hold a method call. It and the buffers that it names must be writable for
    /// as long as the result lives.
    pub unsafe fn read(address: u64) -> Self {
        // SAFETY: a call starts with its header.
        let header = unsafe { Span::new(address, size_of::<MethodHeader>()) };
        let header = MethodHeader::from_bytes(&header.to_vec());
        // SAFETY: the header states the length of the whole call.
        let call = unsafe { Span::new(address, header.bytes.into()) };
        Self { header, attributes: call.after(size_of::<MethodHeader>()) }
    }

    fn attribute(&self, id: u16) -> Answer<(MethodAttribute, Span)> {
        let bytes = size_of::<MethodAttribute>();
        (0..usize::from(self.header.attributes))
            .map(|index| self.attributes.part(index * bytes, bytes))
            .map(|slot| (MethodAttribute::from_bytes(&slot.to_vec()), slot))
            .find(|(attribute, _)| attribute.id == id)
            .ok_or_else(|| refuse(libc::EINVAL, "the method lacks an attribute"))
    }

    fn value(&self, id: u16) -> Answer<u64> {
        Ok(self.attribute(id)?.0.data)
    }

    fn set_value(&self, id: u16, value: u64) -> Answer {
        self.attribute(id)?.1.after(offset_of!(MethodAttribute, data)).write(value.as_bytes());
        Ok(())
    }

    /// The bytes of an input that is too long to stand in its attribute.
    fn input(&self, id: u16) -> Answer<Vec<u8>> {
        require(self.attribute(id)?.0.bytes > 8, libc::EINVAL, "the input is too short")?;
        Ok(self.buffer(id)?.to_vec())
    }

    /// Cuts or pads a structure to the room that the library has for it.
    fn fill_structure(&self, id: u16, bytes: &[u8]) -> Answer {
        let (buffer, mut bytes) = (self.buffer(id)?, bytes.to_vec());
        bytes.resize(buffer.bytes(), 0);
        buffer.write(&bytes);
        Ok(())
    }

    fn fill_buffer(&self, id: u16, bytes: &[u8]) -> Answer {
        let buffer = self.buffer(id)?;
        require(bytes.len() <= buffer.bytes(), libc::EINVAL, "the buffer is too short")?;
        buffer.write(bytes);
        Ok(())
    }

    fn buffer(&self, id: u16) -> Answer<Span> {
        let (attribute, _) = self.attribute(id)?;
        // SAFETY: the attribute names a buffer, for which the caller of `read` vouched.
        Ok(unsafe { Span::new(attribute.data, attribute.bytes.into()) })
    }
}

pub fn invoke(fabric: &mut Fabric, context: ContextId, call: &Call) -> Answer {
    match (call.header.object, call.header.method) {
        GET_CONTEXT => {
            /// Without this, libibverbs drops `IBV_ACCESS_RELAXED_ORDERING` from registrations.
            const OPTIONAL_ACCESS_FLAGS: u64 = 1;

            let response = queries::context(fabric.contexts[&context].device)?;
            call.fill_buffer(id::CONTEXT_VECTORS, queries::COMPLETION_VECTORS.as_bytes())?;
            call.fill_buffer(id::CONTEXT_SUPPORT, OPTIONAL_ACCESS_FLAGS.as_bytes())?;
            call.fill_structure(id::CONTEXT_DRIVER_RESPONSE, response.as_bytes())
        }
        OPEN_EVENTS => {
            let reader = fabric.contexts.get_mut(&context).and_then(|it| it.events_reader.take());
            let reader =
                reader.ok_or_else(|| refuse(libc::EINVAL, "the events are open already"))?;
            call.set_value(id::EVENTS_DESCRIPTOR, reader.into_raw_fd() as u64)
        }
        ASK_FIRMWARE => {
            let response = firmware::capabilities(&call.input(id::FIRMWARE_REQUEST)?)?;
            call.fill_structure(id::FIRMWARE_RESPONSE, &response)
        }
        QUERY_OBJECT => {
            queue_pairs::owned(fabric, context, call.value(id::OBJECT_HANDLE)? as Handle)?;
            call.fill_structure(id::OBJECT_RESPONSE, &firmware::queue_pair_context())
        }
        QUERY_GID_TABLE => query_gid_table(fabric.port_of(context), call),
        QUERY_GID_ENTRY => query_gid_entry(fabric.port_of(context), call),
        REGISTER_DMA_BUF => {
            let request = RegisterRegion {
                address: call.value(id::REGION_OFFSET)?,
                bytes: call.value(id::REGION_BYTES)?,
                iova: call.value(id::REGION_IOVA)?,
                pd: call.value(id::REGION_DOMAIN)? as Handle,
                access: call.value(id::REGION_ACCESS)? as u32,
            };
            let descriptor = call.value(id::REGION_DESCRIPTOR)? as i32;
            let key = resources::register_dma_buf(fabric, context, descriptor, request)?;
            call.set_value(id::REGION_HANDLE, key.into())?;
            call.fill_buffer(id::REGION_LKEY, key.as_bytes())?;
            call.fill_buffer(id::REGION_RKEY, key.as_bytes())
        }
        ALLOCATE_PAGE => {
            let handle = fabric.pages.insert(DoorbellPage::new(context));
            call.set_value(id::PAGE_HANDLE, handle.into())?;
            call.fill_buffer(id::PAGE_OFFSET, (u64::from(handle) << PAGE_OFFSET_SHIFT).as_bytes())?;
            call.fill_buffer(id::PAGE_BYTES, (PAGE_BYTES as u32).as_bytes())?;
            call.fill_buffer(id::PAGE_NUMBER, handle.as_bytes())
        }
        FREE_PAGE => {
            let handle = call.value(id::PAGE_HANDLE)? as Handle;
            require_page(fabric, context, handle)?;
            fabric.pages.remove(handle);
            Ok(())
        }
        // This is the answer that makes the library fall back to `write`.
        _ => Err(Errno(libc::EPROTONOSUPPORT)),
    }
}

/// Maps the doorbell page at an offset in the device file, and returns its address.
pub fn map_page(fabric: &mut Fabric, context: ContextId, offset: u64) -> Answer<usize> {
    let handle = (offset >> PAGE_OFFSET_SHIFT) as Handle;
    require_page(fabric, context, handle)?;
    Ok(fabric.pages[handle].map()?)
}

pub fn require_page(fabric: &Fabric, context: ContextId, handle: Handle) -> Answer {
    require_owner(fabric.pages.get(handle).map(|page| page.context), context)
}

fn query_gid_table(port: &Port, call: &Call) -> Answer {
    let entry_bytes = call.value(id::TABLE_ENTRY_BYTES)? as usize;
    let mut table = Vec::new();
    for (index, entry) in gid_entries(port).enumerate() {
        table.extend_from_slice(entry.as_bytes());
        table.resize((index + 1) * entry_bytes, 0);
    }
    call.fill_buffer(id::TABLE_ENTRIES, &table)?;
    call.fill_buffer(id::TABLE_COUNT, (gid_entries(port).count() as u64).as_bytes())
}

fn query_gid_entry(port: &Port, call: &Call) -> Answer {
    let index = call.value(id::ENTRY_INDEX)?;
    require(call.value(id::ENTRY_PORT)? == PORT_NUMBER.into(), libc::EINVAL, "no such port")?;
    require(index < GID_TABLE_ENTRIES.into(), libc::EINVAL, "the GID index is out of range")?;
    let entry = gid_entries(port)
        .find(|entry| u64::from(entry.index) == index)
        .ok_or(Errno(libc::ENODATA))?;
    call.fill_buffer(id::ENTRY, entry.as_bytes())
}

fn gid_entries(port: &Port) -> impl Iterator<Item = GidEntry> {
    port.gids.iter().map(|(&index, gid)| GidEntry {
        address: gid.address,
        index: index.into(),
        port: PORT_NUMBER.into(),
        kind: gid.kind as u32,
        interface: port.interface,
    })
}

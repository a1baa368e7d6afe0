//! What a device is: compute capability 8.0, with every memory feature.

use simgpu_common::cards;

use super::prelude::*;

fn card_of(device: Device) -> Result<usize> {
    with_books(|books| books.card(device))
}

fn attribute(number: u32, card: usize) -> i32 {
    match number {
        1..=3 => 1024,           // threads in a block, and along x and y
        4 => 64,                 // threads along z
        5 | 11 => i32::MAX,      // blocks along x; pitch
        6 | 7 => 65535,          // blocks along y and z
        8 => 48 << 10,           // shared memory in a block
        9 | 12 | 82 => 64 << 10, // constant memory; registers in a block and in a multiprocessor
        10 | 51 | 106 => 32,     // warp size; pitch alignment; blocks in a multiprocessor
        13 | 36 => 1_200_000,    // clocks, in kHz
        14 => 512,               // texture alignment
        16 => 108,               // multiprocessors
        33 => cards::pci_bus(card),
        37 => 5120,      // bus width
        38 => 40 << 20,  // L2 cache
        39 => 2048,      // threads in a multiprocessor
        40 => 2,         // copy engines
        75 => 8,         // major compute capability
        81 => 164 << 10, // shared memory in a multiprocessor
        97 => 163 << 10, // the most shared memory that a block can ask for
        // Mapped, managed, registered, virtual, pooled and multicast memory, priorities and the like.
        15 | 19 | 31 | 41 | 78 | 83 | 89 | 95 | 99 | 102 | 103 | 112 | 115 | 119 | 121 | 125 | 132 => 1,
        141 | 142 | 144 | 145 => 1, // virtual and pooled host memory
        _ => 0,
    }
}

fn put_text(out: Items<u8>, capacity: i32, text: &str) -> Result {
    ensure(capacity > 0)?;
    // SAFETY: `capacity` is the size that the caller gave for the buffer.
    unsafe { out.put_text(capacity as usize, text) }
}

entry_points! {
    [cuDeviceGetCount 2000] (out: Out<i32>) { answer(out, |books| Ok(books.device_count() as i32)) }
    [cuDeviceGet 2000] (out: Out<Device>, ordinal: i32) {
        answer(out, |books| books.card(ordinal).map(|_| ordinal))
    }
    [cuDeviceGetName 2000] (out: Items<u8>, capacity: i32, device: Device) {
        card_of(device)?;
        put_text(out, capacity, cards::NAME)
    }
    [cuDeviceGetPCIBusId 4010] (out: Items<u8>, capacity: i32, device: Device) {
        put_text(out, capacity, &cards::pci_bus_id(card_of(device)?))
    }
    [cuDeviceGetUuid 9020, cuDeviceGetUuid_v2 11040] (out: Out<[u8; 16]>, device: Device) {
        put(out, cards::uuid(card_of(device)?))
    }
    [cuDeviceTotalMem_v2 3020] (out: Out<usize>, device: Device) {
        card_of(device)?;
        put(out, SETTINGS.card_bytes)
    }
    [cuDeviceGetAttribute 2000] (out: Out<i32>, number: u32, device: Device) {
        put(out, attribute(number, card_of(device)?))
    }
    [cuDeviceComputeCapability 2000] (major: Out<i32>, minor: Out<i32>, device: Device) {
        let card = card_of(device)?;
        put(major, attribute(75, card))?;
        put(minor, attribute(76, card))
    }
    [cuDeviceCanAccessPeer 4000] (out: Out<i32>, device: Device, peer: Device) {
        put(out, i32::from(card_of(device)? != card_of(peer)?))
    }
}

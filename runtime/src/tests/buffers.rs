//! Moving arrays, and who owns their memory.

use super::kernels::load_adder;
use super::*;

const KINDS: [MemoryKind; 2] = [MemoryKind::Device, MemoryKind::PinnedHost];

#[test]
fn arrays_of_every_size_survive_every_route() {
    let other = cpu();
    for (device, count) in devices().flat_map(|device| [0, 3, 20_000, 2_500_001].map(|count| (device.clone(), count))) {
        let values: Vec<i32> = (0..count).collect();
        let bytes = bytemuck::cast_slice::<_, u8>(&values);
        for kind in KINDS {
            let mut host = values.clone();
            // SAFETY: `host` has this shape.
            let buffer =
                unsafe { Buffer::from_host(&device, kind, ints(count.into()), host.as_ptr().cast(), None) }.unwrap();
            host.fill(-1);
            let route = [(&device, 0), (&device, 1), (&device, 0), (&other, 0), (&device, 0)];
            let arrived =
                route.into_iter().fold(buffer, |buffer, (device, kind)| buffer.copy_to(device, KINDS[kind]).unwrap());
            assert!(arrived.to_vec().unwrap() == bytes);
        }
    }
}

#[test]
fn many_small_arrays_keep_their_own_values() {
    for device in devices() {
        let buffers: Vec<_> = (0..300).map(|value| upload(&device, &vec![value; 15_000])).collect();
        assert!((0..).zip(&buffers).all(|(value, buffer)| download::<i32>(buffer) == vec![value; 15_000]));
    }
}

#[test]
fn strides_are_honoured_both_ways() {
    for device in devices() {
        let (values, mut by_columns) = ([0, 1, 2, 3, 4, 5], [0i32; 6]);
        // SAFETY: both sets of strides stay inside their arrays, which outlive the copies.
        let buffer = unsafe {
            let (shape, backwards) = (Shape::new(ElementType::I32, [2, 3]), values[2..].as_ptr().cast());
            let buffer = Buffer::from_host(&device, MemoryKind::Device, shape, backwards, Some(&[12, -4])).unwrap();
            buffer.copy_to_host_strided(by_columns.as_mut_ptr().cast(), &[4, 8]).unwrap().wait().unwrap();
            buffer
        };
        assert_eq!((download(&buffer), by_columns), (vec![2, 1, 0, 5, 4, 3], [2, 5, 1, 4, 0, 3]));
    }
}

#[test]
fn parts_are_read_and_written_in_place() {
    for device in devices() {
        let (buffer, mut read) = (upload(&device, &[1, 2, 3]), [0i32; 2]);
        // SAFETY: the arrays are large enough, and outlive the copies.
        unsafe {
            buffer.copy_from_host(8, [9i32].as_ptr().cast(), 4).unwrap().wait().unwrap();
            buffer.copy_to_host(4, read.as_mut_ptr().cast(), 8).unwrap().wait().unwrap();
            assert_eq!(buffer.copy_to_host(8, read.as_mut_ptr().cast(), 8).err().unwrap().code, ErrorCode::OutOfRange);
        }
        assert_eq!(read, [2, 9]);
        assert!(buffer.bitcast(ints(2)).is_err());
        let bytes = buffer.bitcast(Shape::new(ElementType::U8, [12])).unwrap();
        assert!(buffer.is_deleted() && download::<i32>(&bytes) == [1, 2, 9]);
    }
}

#[test]
fn foreign_memory_is_never_written_and_is_released_once_unused() {
    for (device, skipped) in devices().flat_map(|device| [(device.clone(), 0), (device, 1)]) {
        let (owner, released) = (upload(&device, &[7, 7, 7]), Event::pending());
        let (address, event) = (owner.address().unwrap() + 4 * skipped, released.clone());
        // SAFETY: `owner` outlives the view, and is written on the stream that is named.
        let view = unsafe {
            owner.order_stream_after(device.stream().unwrap_or(0)).unwrap();
            Buffer::view(
                &device,
                MemoryKind::Device,
                ints(2),
                address,
                device.stream(),
                Box::new(move || event.complete(Ok(()))),
            )
        };
        let view = view.unwrap();
        assert_eq!(view.address(), Ok(address));
        assert!(!released.is_ready());
        assert_eq!(download::<i32>(&call(&load_adder(&device, 2, true), &[&view, &view])[0]), [14, 14]);
        assert!(released.is_ready() && download::<i32>(&owner) == [7, 7, 7]);
    }
}

#[test]
fn the_cache_does_not_grow_with_ever_new_sizes() {
    let device = cpu();
    for megabytes in 1..100 {
        Buffer::uninitialised(&device, MemoryKind::Device, ints(megabytes << 18)).unwrap();
    }
    assert!(device.memory_usage().peak_reserved < 3 * device.memory_usage().peak);
}

#[test]
fn joined_events_wait_for_all_and_keep_the_first_error() {
    let (events, error) =
        ([Event::pending(), Event::pending(), Event::ready()], Error::new(ErrorCode::Aborted, "first"));
    let (all, heard) = (Event::all(&events), Event::pending());
    all.forward_to(heard.clone());
    events[1].complete(Err(error.clone()));
    events[1].complete(Ok(()));
    assert!(!heard.is_ready());
    std::thread::spawn(move || events[0].complete(Ok(())));
    assert_eq!(heard.wait(), Err(error));
}

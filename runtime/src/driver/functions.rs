//! Functions of a vendor's library that are looked up by name when it is loaded.

/// Declares a table of a library's functions, and binds them by name. One that names no result returns a status.
macro_rules! functions {
    (@result) => { i32 };
    (@result $result:ty) => { $result };
    ($visible:vis $table:ident { $($name:ident($($parameter:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case, reason = "the vendor's names")]
        $visible struct $table {
            $($visible $name: unsafe extern "C" fn($($parameter),*) -> functions!(@result $($result)?),)*
            /// Never unloaded: such libraries leave threads and exit handlers behind.
            #[allow(dead_code, reason = "some tables need no other symbol")]
            library: std::mem::ManuallyDrop<libloading::Library>,
        }

        impl $table {
            fn bind(library: libloading::Library) -> $crate::Result<Self> {
                let missing = |why| $crate::error::error!(Unavailable, "the library is too old: {why}");
                // SAFETY: the signatures are those of the vendor's header, and the library is kept with them.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes()).map_err(missing)?,)*
                        library: std::mem::ManuallyDrop::new(library),
                    })
                }
            }
        }
    };
}

/// Calls a function of such a table, and turns its status into a `Result`.
macro_rules! call {
    ($table:ident.$name:ident($($argument:expr),* $(,)?)) => {
        match ($table.$name)($($argument),*) {
            0 => Ok(()),
            status => Err($crate::error::error!(Internal, "{} failed with status {status}", stringify!($name))),
        }
    };
}
pub(super) use {call, functions};

"""Local copies, which decide in web workers and merge into their study."""

"""The same as `yolotf make_tfrecords`."""

from yolo.make_tfrecords import main

if __name__ == "__main__":
    main()

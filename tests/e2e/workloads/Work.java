// The JVM's channels, mappings, locks and watcher. Starts with tree/.
import static java.nio.file.StandardOpenOption.*;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.*;
import java.util.Arrays;
import java.util.stream.IntStream;

public class Work {
    static void describe(Path path) throws Exception {
        int hash = Files.isRegularFile(path) ? Arrays.hashCode(Files.readAllBytes(path)) : 0;
        System.out.println(path + " " + hash);
    }

    static void changeEveryWay(Path path) throws Exception {
        try (var file = FileChannel.open(path, READ, WRITE); var lock = file.lock()) {
            var mapped = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
            var seen = ByteBuffer.allocate(16);
            mapped.putLong(70000, 1234);
            file.write(ByteBuffer.allocate(8).putLong(0, 5678), 70008);
            file.read(seen, 70000);
            System.out.println(seen.getLong(0) + " " + mapped.getLong(70008));
            mapped.force();
            try (var copy = FileChannel.open(Path.of("tree/sent"), CREATE_NEW, WRITE)) {
                System.out.println(file.transferTo(5, 300000, copy));
            }
        }
    }

    static void appendLine(int number) {
        try {
            Files.writeString(Path.of("log"), number + "\n", CREATE, APPEND);
        } catch (java.io.IOException error) {
            throw new java.io.UncheckedIOException(error);
        }
    }

    public static void main(String[] arguments) throws Exception {
        changeEveryWay(Path.of("tree/large"));
        IntStream.range(0, 200).parallel().forEach(Work::appendLine);
        System.out.println(Files.readAllLines(Path.of("log")).stream().sorted().toList());

        try (var watcher = FileSystems.getDefault().newWatchService()) {
            Path.of("tree/empty").register(watcher, StandardWatchEventKinds.ENTRY_CREATE);
            new ProcessBuilder("cp", "tree/text", "tree/empty/news").start().waitFor();
            System.out.println(watcher.poll(60, SECONDS).pollEvents().get(0).context());
        }
        Files.copy(Path.of("tree/text"), Path.of("draft"), StandardCopyOption.COPY_ATTRIBUTES);
        Files.move(Path.of("draft"), Path.of("tree/d0/f0"), StandardCopyOption.ATOMIC_MOVE);
        System.out.println(Files.getLastModifiedTime(Path.of("tree/d0/f0")));
        try (var paths = Files.walk(Path.of("tree"))) {
            for (Path path : paths.sorted().toList())
                describe(path);
        }
    }
}
